package workload

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"slices"

	cs "github.com/spanbeam/spanbeam/changestreams"
)

// What a job is given for a workload that is [Spec.Masked].
const (
	// Where drops enough rows to show that it was applied, and too few to save any work.
	Where   = "row." + Key + " % 1000 != 999"
	MaskKey = "a key that guards nothing but a benchmark"
)

// masked returns the row as the mask leaves it, and whether Where keeps it.
func (r row) masked() (row, bool) {
	mac := hmac.New(sha256.New, []byte(MaskKey))
	mac.Write([]byte(r.values.Get(FirstColumn).Text))
	r.values = slices.Clone(r.values)
	r.values[0] = cs.Col(FirstColumn, cs.String(hex.EncodeToString(mac.Sum(nil))))
	id, _ := r.keys.Get(Key).Int64()
	return r, id%1000 != 999
}
