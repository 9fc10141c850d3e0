package backfill

import "testing"

func TestALanesPagesFitInMemoryWhateverTheRows(t *testing.T) {
	for _, rowBytes := range []int{10, 200, 100 << 10, 2 << 20, 10 << 20} {
		for _, columns := range []int{1, 10, 1000} {
			size := NextPage(3, columns, 3*rowBytes)
			reads := (ReadsAtOnce + size.Places() - 1) / size.Places()
			held := reads * size.Rows * (rowBytes + rowMemory + columns*valueMemory)
			if size.Rows < 1 || held > 32<<20 {
				t.Errorf("%d bytes in %d columns: %d reads of %+v hold %d", rowBytes, columns, reads, size, held)
			}
		}
	}
}
