package backfill

const (
	// FirstPageRows is few, since nothing is known of a table's rows yet, and its division waits for them.
	FirstPageRows = 250
	// PageBytes ends a page of rows that are larger than those before them.
	PageBytes = 2 << 20

	maxPageRows = 2000
	// pageMemory is what a page should take once it is decoded. A lane holds [ReadsAtOnce] of them.
	pageMemory = 3 << 19
	// A decoded row and each of its values take about this much besides their text.
	rowMemory, valueMemory = 400, 64
)

// PageRows returns how many rows to ask for, after a page of so many rows, columns and bytes on the wire.
func PageRows(rows, columns, bytes int) int {
	each := bytes/max(rows, 1) + rowMemory + columns*valueMemory
	return min(max(pageMemory/each, 1), maxPageRows)
}
