package partitions

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/spanbeam/spanbeam/internal/testenv"
)

func TestASlowAnswerMakesOtherQueriesWaitLongerForAWhile(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var p patience
		seconds := func(failures int) float64 { return p.timeout(100*time.Millisecond, failures).Seconds() }
		p.answered(time.Second)
		testenv.Equal(t, []float64{seconds(0), seconds(1), seconds(99)}, []float64{5, 10, 55})
		p.answered(8 * time.Second)
		p.answered(2 * time.Second)
		testenv.Equal(t, []float64{seconds(0), seconds(5)}, []float64{24, 30})
		p.answered(time.Hour)
		testenv.Equal(t, seconds(0), 55)
		time.Sleep(slowAnswerCounts + time.Second)
		testenv.Equal(t, seconds(0), 5)
		p.answered(2 * time.Second)
		testenv.Equal(t, seconds(0), 6)
	})
}
