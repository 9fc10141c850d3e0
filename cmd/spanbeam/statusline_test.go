package main

import (
	"testing"
	"time"

	"github.com/spanbeam/spanbeam/pipelines"
)

var noon = time.Date(2027, time.March, 4, 12, 0, 0, 0, time.UTC)

// at is a sample some seconds after noon, of a run that started at 11:00.
func at(second, secondsBehind int, stored int64) sample {
	now := noon.Add(time.Duration(second) * time.Second)
	return sample{now, pipelines.Progress{
		Start: noon.Add(-time.Hour), ReadTo: now.Add(-time.Duration(secondsBehind) * time.Second),
		Heartbeat: time.Second, Written: stored, Partitions: 3,
	}}
}

func backfilling(s sample) sample {
	s.TablesLeft, s.Backfilled = 2, s.Written
	return s
}

func TestStatusLine(t *testing.T) {
	refusing := at(5, 1, 500)
	refusing.DeadLetters = 1
	for name, test := range map[string]struct {
		end          time.Time
		rows         int64
		samples      []sample
		wide, narrow string
	}{
		"before the plan": {samples: []sample{{at: noon}}, wide: "starting", narrow: "starting"},
		"live": {
			samples: []sample{at(0, 1, 0), at(5, 1, 1_000_000), at(10, 1, 1_006_000)},
			wide:    "live  lag 1.0s  1,006,000 stored  1,200/s  3 partitions",
			narrow:  "live  lag 1.0s  1,006,000 stored  1,200/s",
		},
		"dead letters come first": {
			samples: []sample{at(0, 1, 0), refusing},
			wide:    "live  1 dead letter  lag 1.0s  500 stored  100/s  3 partitions",
			narrow:  "live  1 dead letter  lag 1.0s  500 stored  100/s",
		},
		"bounded": {
			end: noon, samples: []sample{at(0, 3600, 0), at(5, 2705, 50)},
			wide:   "reading [=======                       ] 25%  15s left  50 stored  10/s  3 partitions",
			narrow: "reading [===           ] 25%  15s left  50 stored",
		},
		"a catch-up counts from where the read fell behind": {
			samples: []sample{at(0, 0, 0), at(95, 95, 0), at(100, 50, 50)},
			wide: "catching up [===============               ] 50%  5.6s left  lag 50s  50 stored  10/s  3 " +
				"partitions",
			narrow: "catching up [=====      ] 50%  5.6s left  lag 50s",
		},
		"falling further behind has no time left": {
			samples: []sample{at(0, 1800, 0), at(5, 1802, 50)},
			wide:    "catching up [===============               ] 50%  lag 30m02s  50 stored  10/s  3 partitions",
			narrow:  "catching up [=========          ] 50%  lag 30m02s",
		},
		"stalled": {
			samples: []sample{at(0, 10, 7), at(5, 15, 7)},
			wide:    "stalled  lag 15s  7 stored  0/s  3 partitions",
			narrow:  "stalled  lag 15s  7 stored  0/s  3 partitions",
		},
		"backfill": {
			rows: 1000, samples: []sample{backfilling(at(0, 1, 0)), backfilling(at(5, 1, 100))},
			wide: "backfill [===                           ] 10%  45s left  2 tables to go  lag 1.0s  100 stored " +
				" 20/s  3 partitions",
			narrow: "backfill [==                      ] 10%  45s left",
		},
	} {
		var recent tracker
		var last statusLine
		for _, s := range test.samples {
			s.End, s.RowsToBackfill = test.end, test.rows
			last = recent.update(s)
		}
		if wide, narrow := last.text(160), last.text(50); wide != test.wide || narrow != test.narrow {
			t.Errorf("%s:\n got %q\nwant %q\n got %q\nwant %q", name, wide, test.wide, narrow, test.narrow)
		}
		for width := 1; width < 160; width++ {
			if line := last.text(width); len(line) >= width {
				t.Errorf("%s: %q would wrap in %d columns", name, line, width)
			}
		}
	}
}
