package streamtest

import (
	"cmp"
	"context"
	"time"

	"github.com/spanbeam/spanbeam/internal/retry"
)

// Shop is a seeded workload over [ShopTables]: inserts, sparse updates, deletes
// and transactions of several tables. It deletes old rows, so the tables stay small.
//
// A server has one shop. Later calls go on with its rows, and keep the first call's Seed.
type Shop struct {
	Seed uint64
	// Rate is transactions a second. The default is 100.
	Rate float64
	// ChurnEvery is how often partitions split, merge or move. Zero is never.
	ChurnEvery time.Duration
	// From backdates [Server.FillShop]: its transactions start then, and are spaced by Rate.
	From time.Time
}

// RunShop commits in real time, until ctx ends.
func (s *Server) RunShop(ctx context.Context, shop Shop) {
	began := time.Now()
	for i := 0; retry.Sleep(ctx, time.Until(began.Add(shop.offset(i)))) == nil; i++ {
		s.shopStep(shop, i, s.Moment)
	}
}

// FillShop commits n transactions as fast as it can, with the churn that RunShop
// would have made over as many. It returns the last one's timestamp.
func (s *Server) FillShop(shop Shop, n int) (last time.Time) {
	for i := range n {
		moment := s.Moment
		if !shop.From.IsZero() {
			moment = s.At(shop.From.Add(shop.offset(i)).Add(time.Microsecond - 1).Truncate(time.Microsecond))
		}
		last = s.shopStep(shop, i, moment)
	}
	return last
}

// offset returns when transaction i is due.
func (shop Shop) offset(i int) time.Duration {
	return time.Duration(float64(i) * float64(time.Second) / cmp.Or(shop.Rate, 100))
}

func (s *Server) shopStep(shop Shop, i int, moment Moment) time.Time {
	s.shopMu.Lock()
	defer s.shopMu.Unlock()
	if s.shop == nil {
		s.shop = &shopState{random: newRandomSource(shop.Seed, 0), churn: newRandomSource(shop.Seed, 1)}
		s.alter(func(sc *schema) {
			for _, table := range ShopTables() {
				if sc.table(table.Name) == nil {
					sc.createTable(table)
				}
			}
		})
	}
	if every := shop.ChurnEvery; every > 0 && i > 0 && shop.offset(i)/every > shop.offset(i-1)/every {
		s.churn(moment, s.shop.churn)
	}
	return moment.Commit(s.shop.transaction()...)
}

// churn changes one placement, and keeps it between its first size and about twice that.
func (s *Server) churn(moment Moment, random randomSource) {
	s.mu.Lock()
	tokens := tokensOf(s.stream.live(pick(random, s.config.Placements...)))
	s.mu.Unlock()
	random.Shuffle(len(tokens), func(i, j int) { tokens[i], tokens[j] = tokens[j], tokens[i] })
	spare, mutable := len(tokens)-s.config.Partitions, s.config.Mutable
	switch {
	case random.oneIn(6):
		moment.Move(tokens[0])
	case mutable && len(tokens) > 1 && random.oneIn(5):
		moment.MoveKeys(tokens[0], tokens[1])
	case mutable && len(tokens) > 1 && random.oneIn(8):
		moment.TradeKeys(tokens[0], tokens[1])
	case spare > 1 && random.oneIn(4):
		moment.Merge(tokens[:3]...)
	case spare > s.config.Partitions+2 || spare > 0 && random.oneIn(3):
		moment.Merge(tokens[:2]...)
	case mutable && random.oneIn(3):
		moment.SplitOff(tokens[0])
	default:
		moment.Split(tokens[0])
	}
}
