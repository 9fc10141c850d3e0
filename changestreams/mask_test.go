package changestreams_test

import (
	"fmt"
	"strings"
	"testing"

	cs "github.com/spanbeam/spanbeam/changestreams"
)

func TestMasks(t *testing.T) {
	// The second test case of RFC 4231.
	const want = "5bdcc146bf60754e6a042426089575c75a003f089d2739839dec58b964ec3843"
	hash, last4 := cs.Hash([]byte("Jefe")), cs.Mask(cs.Last4)
	if got := hash("what do ya want for nothing?"); got != want {
		t.Errorf("the hash is %s", got)
	}
	for plain, want := range map[cs.Value]string{
		cs.String("4111 1111 1111 1234"): "****1234", cs.String("1234"): "****", cs.String("Müllerstraße"): "****raße",
		cs.Numeric("12345.50"): "****45.5", cs.Null(cs.TypeInt64): "NULL",
		cs.Array(cs.TypeInt64, cs.Int64(123456), cs.Null(cs.TypeInt64)): `["****3456",null]`,
	} {
		if got := last4.Apply(plain); got.String() != want {
			t.Errorf("%v becomes %v, not %s", plain, got, want)
		} else if again := hash.Apply(got); again != got {
			t.Errorf("%v is masked twice, as %v", plain, again)
		}
	}
}

func TestAMaskCoversOldValuesAndTheIdentity(t *testing.T) {
	hash := cs.Hash([]byte("key"))
	plain := cs.Build(cs.Update, "T").Key(cs.Col("Email", cs.String("secret1"))).
		New(cs.Col("Card", cs.String("secret2"))).Old(cs.Col("Card", cs.String("secret3"))).Change()
	masked := plain.Rename("Email", "mail").Mask("mail", hash).Mask("card", hash)
	if text := fmt.Sprintf("%+v", masked); strings.Contains(text, "secret") {
		t.Errorf("a plain value is left: %s", text)
	}
	if masked.RowKey.Get("Email").Text != hash("secret1") || masked.Old.Get("Card").Text != hash("secret3") {
		t.Errorf("masked: %+v", masked)
	}
	if masked.ID == plain.ID || masked.ID.CommitNanos != plain.ID.CommitNanos ||
		masked.Mask("mail", hash).ID != masked.ID {
		t.Errorf("the ID was %v, and is %v", plain.ID, masked.ID)
	}
	if plain.Old.Get("Card").Text != "secret3" {
		t.Error("the first change was edited")
	}
}
