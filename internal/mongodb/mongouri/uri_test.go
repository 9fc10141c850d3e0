package mongouri

import (
	"strings"
	"testing"

	"github.com/spanbeam/spanbeam/internal/testenv"
)

func TestDescribeIgnoresSpelling(t *testing.T) {
	testenv.Equal(t, Describe(" mongodb://u:p@B,a:27017/db?w=1"), "a:27017,b:27017")
	testenv.Equal(t, Describe("mongodb+srv://u:p@Cluster.example/"), "cluster.example")
}

func TestAMissingFileIsNotTakenForAWrongPassword(t *testing.T) {
	for options, want := range map[string]string{
		"tlsCAFile=%2Fno%2Fca.pem": "CA file: no such file",
		"tlsCertificateKeyFile=/no/key.pem&tlsCertificateKeyFilePassword=HUNTER2": "file: no such file",
		"tlsCertificateKeyFilePassword=HUNTER2&tlsCertificateKeyFile=HUNTER2":     "file: no such file",
	} {
		_, err := ClientOptions("mongodb://u:HUNTER2@127.0.0.1:1/?" + options)
		if testenv.WantError(t, err, want); strings.Contains(err.Error(), "HUNTER2") {
			t.Errorf("shown: %v", err)
		}
	}
}
