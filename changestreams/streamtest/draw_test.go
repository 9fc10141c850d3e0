package streamtest

import (
	"testing"

	"github.com/spanbeam/spanbeam/internal/testenv"
)

func TestDelaysAndSilencesAreDrawnOnlyWhenAskedFor(t *testing.T) {
	for _, faults := range []Faults{{}, {Delays: true}, {Silences: true}} {
		var drawn Faults
		for seed := range uint64(100) {
			fault := faults.draw(newRandomSource(seed, 0))
			drawn.Delays = drawn.Delays || fault.Delay > 0
			drawn.Silences = drawn.Silences || fault.Silent
		}
		testenv.Equal(t, drawn, faults)
	}
}
