package workload

import (
	"time"

	"github.com/spanbeam/spanbeam/changestreams/streamtest"
)

// Feed gives a workload again and again to a reader that never stops. It writes
// while the partitions are held, so that the reader finds a whole backlog at once.
type Feed struct {
	Spec   Spec
	Server *streamtest.Server

	backlog  *backlog
	releases []func()
}

// HoldPreloaded begins the workload anew, and writes its preloaded rows. The mark's changes are their inserts.
func (f *Feed) HoldPreloaded() Mark {
	// No change is made this fast, so none is committed in the future.
	f.backlog = f.Spec.newBacklog(f.Server, time.Microsecond)
	f.hold()
	f.backlog.preload()
	return f.backlog.mark()
}

// HoldChanges writes the changes that follow [Feed.HoldPreloaded].
func (f *Feed) HoldChanges() Mark {
	f.hold()
	f.backlog.beginChanges()
	f.backlog.advanceTo(f.Spec.Changes)
	return f.backlog.mark()
}

// Release lets the reader have what was written.
func (f *Feed) Release() {
	for _, release := range f.releases {
		release()
	}
	f.releases = nil
}

func (f *Feed) hold() {
	for _, token := range f.backlog.tokens {
		f.releases = append(f.releases, f.Server.Hold(token))
	}
	// Heartbeats have promised that nothing commits before now.
	f.backlog.now = f.Server.Now().Truncate(time.Microsecond)
}
