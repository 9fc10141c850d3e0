package dao

import (
	"context"

	"github.com/spanbeam/spanbeam/changestreams"
)

// AllTables returns every table of the database, as a stream that watches all would. It fails like
// [ChangeStreamDao.Catalog] under a role that may not see them all.
func (d *ChangeStreamDao) AllTables(ctx context.Context) ([]changestreams.Table, error) {
	r := d.readSchema(ctx)
	r.requireWholeCatalog()
	tables, _ := r.tables(StreamInfo{watchesAll: true})
	return tables, r.err
}
