package controller

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/spanbeam/spanbeam/documents"
	"github.com/spanbeam/spanbeam/internal/mongodb/state"
	"github.com/spanbeam/spanbeam/internal/reconcile"
	"github.com/spanbeam/spanbeam/internal/retry"
	"github.com/spanbeam/spanbeam/internal/settings"
)

// lookEvery is how often a running job plans, and the least time between two passes of its audit over a table.
// Tests link a program in which lookInterval is shorter.
var (
	lookInterval = "30s"
	lookEvery, _ = time.ParseDuration(lookInterval)
)

// Keeper keeps a running job's copy true. It plans again and again, does what plans leave to do, and audits a mirror.
type Keeper struct {
	lease *Lease
	run   reconcile.Run
	// copies says that no backfill lane is left, so that the keeper reads tables itself.
	copies bool

	stop    func()
	working sync.WaitGroup
	failure atomic.Pointer[error]
	// holders counts the turns in progress.
	holders atomic.Int32
	// looked wakes the chores.
	looked chan struct{}

	mu     sync.Mutex
	latest Look
	counts Counts
}

// Counts are what a keeper has done since they were last taken.
type Counts struct {
	// Audited and Mended count rows, by table.
	Audited, Mended map[string]int64
	// OldestComparison is the earliest end of a table's last whole audit. It is zero if one has had none.
	OldestComparison time.Time
}

// StartKeeper starts a keeper, which works while it is held, until it is closed.
func StartKeeper(ctx context.Context, job settings.Job, run reconcile.Run, copies bool) (*Keeper, error) {
	lease, release, err := AcquireLease(ctx, job)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithCancel(context.Background())
	k := &Keeper{lease: lease, run: run, copies: copies, looked: make(chan struct{}, 1)}
	k.stop = func() {
		cancel()
		k.working.Wait()
		release()
	}
	for _, work := range []func(context.Context) error{k.plan, k.doChores, k.audit} {
		k.working.Go(func() {
			if err := work(ctx); err != nil && ctx.Err() == nil && !errors.Is(err, errOtherEpoch) {
				k.failure.CompareAndSwap(nil, &err)
			}
		})
	}
	return k, nil
}

// Hold lets the keeper work until release is called. A runner does not say when it has ended a job, or moved it to
// another worker, so a keeper works only during its lane's turns.
func (k *Keeper) Hold() (release func()) {
	k.holders.Add(1)
	return func() { k.holders.Add(-1) }
}

// Err returns why the job cannot go on, if it cannot.
func (k *Keeper) Err() error { return *cmp.Or(k.failure.Load(), new(error)) }

// TakeCounts returns the counts and clears them.
func (k *Keeper) TakeCounts() Counts {
	k.mu.Lock()
	defer k.mu.Unlock()
	counts := k.counts
	k.counts.Audited, k.counts.Mended = nil, nil
	return counts
}

// Close ends the work and waits for that.
func (k *Keeper) Close() { k.stop() }

// mayWrite waits until the keeper is held, and returns the position if the run still has its lease.
func (k *Keeper) mayWrite(ctx context.Context) (documents.Position, error) {
	for k.holders.Load() == 0 {
		if err := retry.Sleep(ctx, 50*time.Millisecond); err != nil {
			return documents.Position{}, err
		}
	}
	position, err := k.lease.Renew(ctx, k.run)
	if err == nil && position.Epoch != k.run.Epoch {
		err = errOtherEpoch
	}
	return position, err
}

// isPastEnd reports whether a bounded job is done with plans: its backfill lanes end then, and no change comes later.
func (k *Keeper) isPastEnd() bool {
	end := k.lease.job.Read.End
	return !end.IsZero() && time.Now().After(end)
}

func (k *Keeper) plan(ctx context.Context) error {
	for due := k.run.PlannedAt.Add(lookEvery); ; due = time.Now().Add(lookEvery) {
		if err := retry.Sleep(ctx, min(time.Until(due), lookEvery)); err != nil || k.isPastEnd() {
			return err
		}
		look, err := k.look(ctx)
		if err == nil {
			err = k.lease.dropOldValues(ctx, look)
		}
		if err != nil {
			return err
		}
	}
}

func (k *Keeper) look(ctx context.Context) (Look, error) {
	if _, err := k.mayWrite(ctx); err != nil {
		return Look{}, err
	}
	look, err := k.lease.Look(ctx, k.run.Epoch)
	if err != nil {
		return look, err
	}
	k.mu.Lock()
	k.latest = look
	k.mu.Unlock()
	k.wakeChores()
	return look, nil
}

func (k *Keeper) wakeChores() {
	select {
	case k.looked <- struct{}{}:
	default:
	}
}

// choresAgainAfter is how soon chores that had to wait are tried again.
const choresAgainAfter = 2 * time.Second

func (k *Keeper) doChores(ctx context.Context) error {
	for {
		waiting, err := chores{Controller: k.lease.Controller, mayWrite: k.mayWrite, copies: k.copies}.do(ctx)
		if err != nil {
			return err
		}
		var again <-chan time.Time
		if waiting {
			again = time.After(choresAgainAfter)
		}
		select {
		case <-ctx.Done():
			return nil
		case <-k.looked:
		case <-again:
		}
	}
}

// dropOldValues removes what a mirror holds of rows that have expired, and the dead letters that no longer matter.
func (c *Controller) dropOldValues(ctx context.Context, look Look) error {
	if !c.job.IsMirror() {
		return nil
	}
	for _, record := range look.Records {
		if state := record.Applied.State; state == reconcile.Ignored || state == reconcile.Stale {
			continue
		}
		if err := c.sink.DropExpiredValues(ctx, look.Stream.Source, record.Schema(), look.Position.Time); err != nil {
			return err
		}
	}
	letters := c.sink.Letters(look.Records)
	return c.eachLetter(ctx, func(letter state.DeadLetter) error { return letters.Prune(ctx, letter) })
}
