package backfill

const (
	// PageBytes ends a page of rows that are larger than those before them.
	PageBytes = 2 << 20

	maxPageRows = 2000
	// pageMemory is what a page should take once it is decoded. A lane holds [ReadsAtOnce] of them.
	pageMemory = 3 << 19
	// A decoded row and each of its values take about this much besides their text.
	rowMemory, valueMemory = 400, 64
)

// PageSize is how much of a table to ask for at a time.
type PageSize struct {
	Rows int
	// Bytes is about what those take on the wire.
	Bytes int
}

// FirstPage is small, since nothing is known of a table's rows yet, and its division waits for them.
func FirstPage() PageSize { return PageSize{250, PageBytes / 8} }

// NextPage returns the size of the page after one of so many rows, columns and bytes on the wire.
func NextPage(rows, columns, bytes int) PageSize {
	each := bytes/max(rows, 1) + 1
	rows = min(max(pageMemory/(each+rowMemory+columns*valueMemory), 1), maxPageRows)
	return PageSize{rows, rows * each}
}

// Places is for how many of a lane's [ReadsAtOnce] such a page counts: more than one if a single row overfills it.
func (s PageSize) Places() int { return min(s.Bytes/pageMemory+1, ReadsAtOnce) }
