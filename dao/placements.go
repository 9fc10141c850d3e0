package dao

import (
	"context"
	"fmt"
	"slices"
	"strings"
)

// CheckPlacements fails if the stream has gained a read function since Open, whose changes would go unread.
// Under a database role that could miss one, the error matches [ErrPartialCatalog].
func (d *ChangeStreamDao) CheckPlacements(ctx context.Context, known []string) error {
	r := d.readSchema(ctx)
	for _, placement := range r.placements(d.stream) {
		if !slices.Contains(known, placement) {
			return fmt.Errorf("the stream has gained the placement %s: "+
				"start the job again, rewound to when that was made", placement)
		}
	}
	return r.err
}

func (r *schemaReader) placements(info StreamInfo) []string {
	if !info.perPlacement {
		return []string{""}
	}
	r.requireWholeCatalog()
	routines, streams := r.rows("routines", "routine_name"), r.rows("change_streams", "change_stream_name")
	if r.err != nil {
		return nil
	}
	var placements []string
	for _, routine := range routines {
		placement, ours := cutName(routine[0], info.function(""))
		// READ_Orders_Archive_EU belongs to a stream Orders_Archive, if there is one.
		theirs := slices.ContainsFunc(streams, func(other []string) bool {
			suffix, longer := cutName(other[0], info.Name)
			_, within := cutName(placement, suffix)
			return longer && suffix != "" && within
		})
		if ours && !theirs {
			placements = append(placements, strings.Clone(placement))
		}
	}
	if len(placements) == 0 {
		r.fail(fmt.Errorf("%w: no read function of %s is listed", ErrStreamGone, info.Name))
	}
	slices.Sort(placements)
	return slices.Compact(placements)
}

// cutName returns what follows prefix and an underscore in name, or "" if name is the prefix itself.
func cutName(name, prefix string) (string, bool) {
	if len(name) < len(prefix) || !strings.EqualFold(name[:len(prefix)], prefix) {
		return "", false
	}
	rest, underscored := strings.CutPrefix(name[len(prefix):], "_")
	return rest, underscored || rest == ""
}
