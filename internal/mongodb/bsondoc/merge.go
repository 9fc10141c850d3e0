package bsondoc

import "slices"

// Merge returns what x and y say together, with x's id and embedded rows. It keeps
// the newest of each part, so neither order nor repetition can matter; and an image or a
// delete drops every older column, because it raises the base.
func Merge(x, y *Row) Row {
	merged := *x
	merged.latest, merged.rewrite = Newer(x.latest, y.latest), max(x.rewrite, y.rewrite)
	stamped := x
	if y.Since().After(x.Since()) || y.Since() == x.Since() && y.latest.After(x.latest) {
		stamped = y
	}
	merged.ExpireAt, merged.PurgeAt = stamped.ExpireAt, stamped.PurgeAt
	merged.CountFrom(stamped.Since())

	xFields, yFields := x.fields, y.fields
	switch {
	case y.base.After(x.base):
		merged.base, merged.live = y.base, y.live
	case y.base == x.base && x.live != y.live:
		// One is the other after it expired, and the values must not come back.
		merged.live, xFields, yFields = false, nil, nil
	}
	merged.fields = mergeFields(xFields, yFields, x.base, y.base)

	merged.lostBase = Newer(x.lostBase, y.lostBase)
	if !merged.lostBase.After(merged.base) {
		merged.lostBase = Version{}
	}
	merged.lostFields = slices.DeleteFunc(mergeFields(x.lostFields, y.lostFields, x.base, y.base),
		func(lost field) bool {
			written := find(merged.fields, lost.name)
			return lost.version.isZero() || written != nil && !lost.version.After(written.version)
		})
	return merged
}

// Take merges another state of the row into r.
func (r *Row) Take(other *Row) {
	if !r.IsBlank() {
		*r = Merge(r, other)
		return
	}
	// MongoDB takes 1 and 1.0 for one id, and refuses to change it.
	id, arrays := r.ID, r.arrays
	*r = *other
	r.ID, r.arrays = id, arrays
}

func mergeFields(xs, ys []field, xBase, yBase Version) []field {
	base := Newer(xBase, yBase)
	merged := make([]field, 0, max(len(xs), len(ys)))
	for len(xs) > 0 || len(ys) > 0 {
		inX := len(ys) == 0 || len(xs) > 0 && xs[0].name <= ys[0].name
		inY := len(xs) == 0 || len(ys) > 0 && ys[0].name <= xs[0].name
		var newest *field
		var written Version
		if inX {
			newest, written, xs = &xs[0], Newer(xs[0].version, xBase), xs[1:]
		}
		if inY {
			if version := Newer(ys[0].version, yBase); !inX || version.After(written) {
				newest, written = &ys[0], version
			}
			ys = ys[1:]
		}
		switch {
		case written == base:
			merged = append(merged, field{name: newest.name, value: newest.value})
		case written.After(base):
			merged = append(merged, *newest)
		}
	}
	return merged
}
