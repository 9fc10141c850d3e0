package bsondoc

import "slices"

// Merge returns what x and y say together, under x's id. It keeps the newest
// of each part, so neither order nor repetition can matter; and an image or a
// delete drops every older column, because it raises the base.
func Merge(x, y *Row) Row {
	merged := *x
	if y.latest.After(x.latest) {
		merged.latest, merged.ExpireAt, merged.PurgeAt = y.latest, y.ExpireAt, y.PurgeAt
	}
	if y.base.After(x.base) {
		merged.base, merged.live = y.base, y.live
	}
	merged.fields = mergeFields(x.fields, y.fields, x.base, y.base)

	if merged.lostBase = newer(x.lostBase, y.lostBase); !merged.lostBase.After(merged.base) {
		merged.lostBase = Version{}
	}
	merged.lostFields = slices.DeleteFunc(mergeFields(x.lostFields, y.lostFields, x.base, y.base),
		func(lost field) bool {
			written := find(merged.fields, lost.name)
			return lost.version.isZero() || written != nil && !lost.version.After(written.version)
		})
	return merged
}

func mergeFields(xs, ys []field, xBase, yBase Version) []field {
	base := newer(xBase, yBase)
	merged := make([]field, 0, max(len(xs), len(ys)))
	for len(xs) > 0 || len(ys) > 0 {
		inX := len(ys) == 0 || len(xs) > 0 && xs[0].name <= ys[0].name
		inY := len(xs) == 0 || len(ys) > 0 && ys[0].name <= xs[0].name
		var newest *field
		var written Version
		if inX {
			newest, written, xs = &xs[0], newer(xs[0].version, xBase), xs[1:]
		}
		if inY {
			if version := newer(ys[0].version, yBase); !inX || version.After(written) {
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
