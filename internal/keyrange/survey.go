package keyrange

import (
	"cmp"
	"context"
	"math"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/spanbeam/spanbeam/changestreams"
)

const (
	// The first probe is long enough to count a small table outright.
	firstProbeKeys, probeKeys = 1000, 32
	maxRounds, probesPerRound = 16, 32
	// groupsSurveyed is how many large groups are looked into. The others are taken to be like those.
	groupsSurveyed = 16
	// An estimate this many times all that is confirmed comes from empty space, not from rows.
	implausible = 64
	// almostAll of an axis leaves a last cell for what lies beyond its end.
	almostAll = 1 - 1e-9
)

// survey maps the keys that share their first columns, by the values of the next. Keys with the same value are a group.
type survey struct {
	probe  Probe
	column int
	// pieces is how many are wanted, and budget how many probes are left.
	pieces, budget int
	// grain is the number of rows below which a cell is left as it is.
	grain float64

	cells []*cell
	axis  *axis
}

// cell is a span of keys of which the first few are known.
type cell struct {
	after, until changestreams.Row
	// count is how many keys are known, up to last.
	count int
	last  changestreams.Row
	// values are the distinct ones of the surveyed column.
	values []changestreams.Value
	// open says that keys may follow the last, or the last's group if that is large.
	open bool
	// endsInGroup says that the probe ended well inside one group, which is then a survey of its own.
	endsInGroup bool

	// covered is how much of the axis the known keys take, and left how much follows them.
	covered, left float64
	// confirmed says that there are keys just past the cell's end, and so probably all the way.
	confirmed bool
}

func (s *survey) run(ctx context.Context, after, until changestreams.Row) ([]mark, error) {
	s.cells = []*cell{{after: after, until: until}}
	limit, reserve := firstProbeKeys, 0
	if s.column > 0 {
		limit = probeKeys
	}
	perRound := min(probesPerRound, max(s.budget/4, 2))
	for fresh, round := s.cells, 1; len(fresh) > 0; round++ {
		if err := s.look(ctx, fresh, limit); err != nil {
			return nil, err
		}
		s.measure()
		if reserve == 0 && slices.ContainsFunc(fresh, func(c *cell) bool { return c.endsInGroup }) {
			reserve = s.budget / 2
		}
		if fresh, limit = nil, probeKeys; round < maxRounds {
			fresh = s.refine(min(perRound, s.budget-reserve))
		}
	}
	return s.marks(ctx)
}

// look probes cells.
func (s *survey) look(ctx context.Context, cells []*cell, limit int) error {
	s.budget -= len(cells)
	probes, ctx := errgroup.WithContext(ctx)
	for _, c := range cells {
		probes.Go(func() error {
			keys, err := s.probe(ctx, c.after, c.until, limit)
			c.take(keys, s.column, limit)
			return err
		})
	}
	if err := probes.Wait(); err != nil {
		return err
	}
	for _, c := range cells {
		if s.axis == nil && c.count > 0 {
			s.axis = &axis{kind: c.values[0].Type}
			s.axis.learn(valueAt(c.until, s.column))
		}
		for _, v := range c.values {
			s.axis.learn(v)
		}
	}
	return nil
}

// valueAt is absent if the bound is too short.
func valueAt(bound changestreams.Row, column int) changestreams.Value {
	if column >= len(bound) {
		return changestreams.Value{}
	}
	return bound[column].Value
}

func (c *cell) take(keys []changestreams.Row, column, limit int) {
	if len(keys) == 0 || len(keys[0]) == 0 {
		return
	}
	c.count, c.last = len(keys), keys[len(keys)-1]
	for _, key := range keys {
		c.values = append(c.values, key[column].Value)
	}
	last := c.last[column].Value
	c.endsInGroup = len(keys) == limit && c.values[limit/2] == last && column+1 < len(c.last)
	endsWithCell := last == valueAt(c.until, column) && (c.endsInGroup || column == len(c.last)-1)
	c.values, c.open = slices.Compact(c.values), len(keys) == limit && !endsWithCell
}

// measure places the open cells on the axis, which changes as more values are seen.
func (s *survey) measure() {
	if s.axis == nil {
		return
	}
	var seen []changestreams.Value
	for _, c := range s.cells {
		seen = append(seen, c.values...)
	}
	s.axis.orient(seen)
	for i, c := range s.cells {
		if !c.open {
			continue
		}
		values := slices.DeleteFunc(slices.Clone(c.values), changestreams.Value.IsNull)
		last, end := c.last[s.column].Value, valueAt(c.until, s.column)
		if n := float64(len(values)); n > 1 {
			c.covered = s.axis.distance(values[0], last) * n / (n - 1)
		} else {
			c.covered = s.axis.distance(valueAt(c.after, s.column), last)
		}
		if c.covered, c.left = max(c.covered, 1), s.axis.distanceToEnd(last, end); math.IsInf(c.covered, 1) {
			c.covered = 1
		}
		c.confirmed = i+1 < len(s.cells) && s.cells[i+1].count > 0 &&
			s.axis.distance(end, s.cells[i+1].values[0]) <= 4*c.covered && !math.IsInf(c.left, 1)
	}
}

// known is the rows up to the cell's last key, or to the end of that one's group.
func (c *cell) known(groupRows float64) float64 {
	if c.endsInGroup {
		return float64(c.count) + groupRows
	}
	return float64(c.count)
}

// beyond is the rows that follow those, if they go on as densely to the cell's end.
func (c *cell) beyond(groupRows float64) float64 {
	if !c.open {
		return 0
	}
	return c.known(groupRows) * c.left / c.covered
}

// likely returns how many rows follow the known ones in each cell, and the rows of all.
func (s *survey) likely(groupRows float64) (beyond []float64, total float64) {
	largest := s.grain
	for _, c := range s.cells {
		if c.confirmed {
			largest = max(largest, c.beyond(groupRows))
		}
	}
	for _, c := range s.cells {
		rows := c.beyond(groupRows)
		if !c.confirmed {
			rows = min(rows/2, largest)
		}
		beyond, total = append(beyond, rows), total+c.known(groupRows)+rows
	}
	return beyond, total
}

// refine cuts up the cells that may hold most, and returns the new ones.
func (s *survey) refine(probes int) (fresh []*cell) {
	_, total := s.likely(MinRows)
	size, fewGroups := max(total/float64(s.pieces), s.grain), len(s.groups()) < groupsSurveyed
	large := slices.DeleteFunc(slices.Clone(s.cells), func(c *cell) bool {
		// Letters that were never seen may follow the last cell's, and a few groups say little about the next.
		isUnsure := c.open && (c == s.cells[len(s.cells)-1] && s.hasNoEnd(c) || c.endsInGroup && fewGroups)
		return !isUnsure && c.beyond(MinRows) <= size
	})
	slices.SortStableFunc(large, func(a, b *cell) int { return cmp.Compare(b.beyond(MinRows), a.beyond(MinRows)) })
	parts := map[*cell][]*cell{}
	for i, c := range large {
		// Fewer than four parts would find the end of a run of keys too slowly.
		count := min(probes, max(probes/(len(large)-i), 4), int(min(1.5*c.beyond(MinRows)/size+1, probesPerRound)))
		if count <= 0 {
			break
		}
		parts[c] = s.cut(c, count, !c.confirmed && c.beyond(MinRows) > implausible*total)
		fresh, probes = append(fresh, parts[c]...), probes-len(parts[c])
	}
	var cells []*cell
	for _, c := range s.cells {
		cells = append(append(cells, c), parts[c]...)
	}
	s.cells = cells
	return fresh
}

// cut closes a cell, and returns cells for the rest of it: of equal widths, or else each so many times the last.
func (s *survey) cut(c *cell, count int, growing bool) (parts []*cell) {
	after, last := c.last, c.last[s.column].Value
	if c.endsInGroup {
		after = c.last[:s.column+1]
	}
	steps := float64(count)
	if s.hasNoEnd(c) && !growing {
		count++
	}
	for i := 1; i < count && !math.IsInf(c.left, 1); i++ {
		share := min(float64(i)/steps, almostAll)
		offset := share * c.left
		if growing {
			offset = c.covered * math.Pow(c.left/c.covered, share)
		}
		v := s.axis.past(last, offset)
		if offset >= 1 && offset < c.left && v != after[s.column].Value {
			until := append(slices.Clone(c.last[:s.column]), changestreams.Col(c.last[s.column].Name, v))
			parts, after = append(parts, &cell{after: after, until: until}), until
		}
	}
	c.open, c.confirmed = false, false
	return append(parts, &cell{after: after, until: c.until})
}

func (s *survey) hasNoEnd(c *cell) bool { return valueAt(c.until, s.column).IsAbsent() }

// groups returns the cells that end in a large group.
func (s *survey) groups() []*cell {
	return slices.DeleteFunc(slices.Clone(s.cells), func(c *cell) bool { return !c.endsInGroup })
}

// marks surveys some of the large groups, and returns all that is known.
func (s *survey) marks(ctx context.Context) (marks []mark, err error) {
	groups := s.groups()
	count := min(len(groups), groupsSurveyed, max(s.budget/8, 1))
	within := make([][]mark, count)
	surveyed := map[*cell]int{}
	surveys, ctx := errgroup.WithContext(ctx)
	for i := range count {
		c := groups[i*len(groups)/count]
		surveyed[c] = i
		until := c.last[:s.column+1]
		if valueAt(c.until, s.column) == until[s.column].Value {
			until = c.until
		}
		group := survey{
			probe: s.probe, column: s.column + 1, pieces: max(s.pieces/len(groups), 4), budget: s.budget / count,
			grain: 2 * probeKeys,
		}
		surveys.Go(func() (err error) {
			within[i], err = group.run(ctx, c.last, until)
			return err
		})
	}
	if err := surveys.Wait(); err != nil {
		return nil, err
	}
	groupRows := rowsOf(slices.Concat(within...)) / float64(max(count, 1))
	beyond, _ := s.likely(groupRows)
	for i, c := range s.cells {
		marks = append(marks, mark{c.last, float64(c.count)})
		if at, isSurveyed := surveyed[c]; isSurveyed {
			marks = append(marks, within[at]...)
		} else if c.endsInGroup {
			marks = append(marks, mark{rows: groupRows})
		}
		marks = append(marks, mark{rows: beyond[i]})
	}
	return joined(marks), nil
}

// joined gives the rows of each mark with no key to the next one.
func joined(marks []mark) (kept []mark) {
	rows := 0.0
	for _, m := range marks {
		if rows += m.rows; m.key != nil {
			kept, rows = append(kept, mark{m.key, rows}), 0
		}
	}
	return append(kept, mark{rows: rows})
}
