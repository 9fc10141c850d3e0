package mongouri

import (
	"testing"

	"github.com/spanbeam/spanbeam/internal/testenv"
)

func TestDescribeIgnoresSpelling(t *testing.T) {
	testenv.Equal(t, Describe(" mongodb://u:p@B,a:27017/db?w=1"), "a:27017,b:27017")
	testenv.Equal(t, Describe("mongodb+srv://u:p@Cluster.example/"), "cluster.example")
}
