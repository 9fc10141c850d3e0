package documents

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"sync"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/spanbeam/spanbeam/changestreams"
	"github.com/spanbeam/spanbeam/internal/mongodb/bsondoc"
)

// Pattern is one of the two ways to use a TTL index. "" means PatternExpireAt.
type Pattern string

const (
	// PatternExpireAt stamps each document with its own expiry, in expireAt.
	PatternExpireAt Pattern = "expire-at"
	// PatternCreatedAt stamps the commit time, in createdAt, and keeps one lifetime in the index.
	PatternCreatedAt Pattern = "created-at"
)

// TTL says when documents expire. Lifetimes count from the commit, never from
// the write, so a replay gains no time. The zero TTL is unset.
type TTL struct {
	Pattern Pattern `json:",omitempty"`
	// Lifetime applies where neither Func nor a rule does.
	Lifetime time.Duration `json:",omitempty"`
	Rules    []Rule        `json:",omitempty"`
	// Func is a name given to [RegisterExpiry]. It is asked before the rules.
	Func string `json:",omitempty"`
}

// ExpireAfter stamps each document with its commit time plus the lifetime.
func ExpireAfter(lifetime time.Duration) TTL {
	return TTL{Pattern: PatternExpireAt, Lifetime: lifetime}
}

// CreatedAt stamps each document with its commit time, and has the index add the lifetime.
func CreatedAt(lifetime time.Duration) TTL {
	if lifetime == Forever {
		return Never()
	}
	return TTL{Pattern: PatternCreatedAt, Lifetime: lifetime}
}

// Never keeps documents for ever.
func Never() TTL { return ExpireAfter(Forever) }

// With returns t with further rules. The first rule that matches a change decides.
func (t TTL) With(rules ...Rule) TTL {
	t.Rules = slices.Concat(t.Rules, rules)
	return t
}

// WithFunc returns t with the function that was registered under that name.
func (t TTL) WithFunc(name string) TTL {
	t.Func = name
	return t
}

type expiryFunc = func(changestreams.Change) (time.Time, bool)

var expiryFuncs sync.Map // name -> expiryFunc

// RegisterExpiry names a function for [TTL.WithFunc]. Call it from init, so that
// workers know it too. The function must give the same answer each time it sees
// a change; false leaves the change to the TTL's rules and lifetime.
func RegisterExpiry(name string, expiry func(changestreams.Change) (time.Time, bool)) {
	expiryFuncs.Store(name, expiry)
}

// IsZero reports whether t is unset.
func (t TTL) IsZero() bool { return t.Pattern == "" && t.Lifetime == 0 && t.Uniform() }

// Uniform reports whether every document gets the same lifetime.
func (t TTL) Uniform() bool { return len(t.Rules) == 0 && t.Func == "" }

// Expires reports whether any document can expire.
func (t TTL) Expires() bool {
	return finite(t.Lifetime) || t.Func != "" ||
		slices.ContainsFunc(t.Rules, func(r Rule) bool { return r.Lifetime != Forever })
}

func finite(lifetime time.Duration) bool { return lifetime != 0 && lifetime != Forever }

// Validate reports the first thing wrong with t.
func (t TTL) Validate() error {
	switch {
	case t.Pattern != "" && t.Pattern != PatternExpireAt && t.Pattern != PatternCreatedAt:
		return fmt.Errorf("TTL style %q is not %s or %s", t.Pattern, PatternExpireAt, PatternCreatedAt)
	case t.Lifetime < 0 || t.Lifetime == 0 && t.Pattern != "":
		return fmt.Errorf("a TTL's lifetime must be above zero, or never, not %s", t.Lifetime)
	case t.Pattern == PatternCreatedAt && !t.Uniform():
		return errors.New("the created-at style has one lifetime for the collection: TTL rules need expire-at")
	case t.Pattern == PatternCreatedAt && (t.Lifetime%time.Second != 0 || t.Lifetime > math.MaxInt32*time.Second):
		return fmt.Errorf("the created-at style needs whole seconds, up to 68 years, not %s",
			FormatLifetime(t.Lifetime))
	}
	if _, registered := expiryFuncs.Load(t.Func); t.Func != "" && !registered {
		return fmt.Errorf("this program has no expiry function %q: call documents.RegisterExpiry from init", t.Func)
	}
	for _, rule := range t.Rules {
		if err := rule.Validate(); err != nil {
			return err
		}
	}
	return nil
}

// Expiry returns when the change's document expires, and false if it never does. A change that does not report a
// rule's column gets the longest lifetime that it might have had.
func (t TTL) Expiry(c changestreams.Change) (time.Time, bool) {
	at, expires := t.expiry(&c)
	if !expires {
		return time.Time{}, false
	}
	if epoch := time.Unix(0, 0).UTC(); at.Before(epoch) {
		at = epoch // Spanner's least timestamp is Go's zero time, which elsewhere means none
	}
	return at, expires
}

func (t TTL) expiry(c *changestreams.Change) (time.Time, bool) {
	if t.Func != "" {
		if registered, ok := expiryFuncs.Load(t.Func); ok {
			if at, decided := registered.(expiryFunc)(*c); decided {
				return at, true
			}
		}
	}
	// longest is the latest expiry under the rules that might have matched, had the change reported their columns.
	var longest time.Time
	for i := range t.Rules {
		rule := &t.Rules[i]
		matches, known := rule.matches(c)
		if known && !matches {
			continue
		}
		at, expires := rule.expiry(c)
		if !expires || known {
			return later(at, longest), expires
		}
		longest = later(at, longest)
	}
	at, expires := after(c.CommitTimestamp, t.Lifetime)
	return later(at, longest), expires
}

func later(a, b time.Time) time.Time {
	if b.After(a) {
		return b
	}
	return a
}

// For returns t with only the rules that can match a table's changes. If the table's columns are not known, has is nil.
func (t TTL) For(table string, has func(column string) bool) TTL {
	var rules []Rule
	for _, rule := range t.Rules {
		if !appliesTo(rule.Table, table) || has != nil && rule.Column != "" && !has(rule.Column) {
			continue
		}
		if has != nil && rule.ExpiryColumn != "" && !has(rule.ExpiryColumn) {
			rule.Lifetime, rule.ExpiryColumn, rule.IfNull = rule.IfNull, "", 0
		}
		rules = append(rules, rule)
	}
	t.Rules = rules
	return t
}

func after(start time.Time, lifetime time.Duration) (time.Time, bool) {
	if !finite(lifetime) {
		return time.Time{}, false
	}
	return start.Add(lifetime), true
}

// String describes t, and is the same for two TTLs that say the same.
func (t TTL) String() string {
	parts := []string{"never"}
	if finite(t.Lifetime) {
		parts[0] = FormatLifetime(t.Lifetime)
	}
	if t.Pattern == PatternCreatedAt {
		parts[0] += " (created-at)"
	}
	if t.Func != "" {
		parts = append(parts, "function "+t.Func)
	}
	for _, rule := range t.Rules {
		parts = append(parts, rule.String())
	}
	return strings.Join(parts, "; ")
}

// NotExpired returns a query filter that leaves out documents that have expired
// under ttl, by the server's clock, but that MongoDB has yet to remove.
func NotExpired(ttl TTL) bson.D {
	unexpired := bson.A{stillAfter("$" + bsondoc.FieldExpireAt)}
	if ttl.Pattern == PatternCreatedAt {
		expiry := bson.D{{Key: "$add", Value: bson.A{"$" + bsondoc.FieldCreatedAt, ttl.Lifetime.Milliseconds()}}}
		unexpired = append(unexpired, stillAfter(expiry))
	}
	return bson.D{{Key: "$expr", Value: bson.D{{Key: "$and", Value: unexpired}}}}
}

// stillAfter is true where the expiry is missing or yet to come.
func stillAfter[Expression string | bson.D](expiry Expression) bson.D {
	orNever := bson.D{{Key: "$ifNull", Value: bson.A{expiry, bson.MaxKey{}}}}
	return bson.D{{Key: "$gt", Value: bson.A{orNever, "$$NOW"}}}
}
