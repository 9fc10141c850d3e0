package mongodb

import (
	"context"
	"fmt"
	"log/slog"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"go.mongodb.org/mongo-driver/v2/mongo"

	"github.com/spanbeam/spanbeam/internal/mongodb/mongouri"
	"github.com/spanbeam/spanbeam/internal/retry"
	"github.com/spanbeam/spanbeam/internal/testenv"
)

func TestHowLongEachErrorIsBorne(t *testing.T) {
	const forEver, unlisted = time.Hour, 987654
	bulk := func(code int) error {
		return mongo.BulkWriteException{WriteErrors: []mongo.BulkWriteError{{Code: code}}}
	}
	for _, c := range []struct {
		err   error
		borne time.Duration
	}{
		{mongo.CommandError{Code: codeWritesBlocked}, forEver},
		{DocumentError(codeOutOfDisk), forEver},
		{bulk(codeWritesBlocked), forEver},
		{mongo.BulkWriteException{WriteConcernError: &mongo.WriteConcernError{Code: 64}}, forEver},
		{mongo.CommandError{Code: unlisted, Labels: []string{"SystemOverloadedError"}}, forEver},
		{mongo.CommandError{Code: unlisted}, unknownPatience},
		{DocumentError(unlisted), unknownPatience},
		{mongo.CommandError{Code: CodeUnauthorized}, 0},
		{mongo.CommandError{Code: 17262}, 0},
		{bulk(CodeDuplicateKey), 0},
		{errUnnamedIndex, 0},
	} {
		synctest.Test(t, func(t *testing.T) {
			var log testenv.Buffer
			db := Database{outage: retry.NewOutage("MongoDB", slog.New(slog.NewTextHandler(&log, nil)))}
			ctx, cancel := context.WithTimeout(t.Context(), forEver)
			defer cancel()
			began := time.Now()
			err := db.Retry(ctx, func(context.Context) error { return fmt.Errorf("wrapped: %w", c.err) })
			borne, logged := time.Since(began), strings.Count(log.String(), "unavailable")
			if err == nil || borne < c.borne || borne > c.borne+c.borne/20 || (logged == 1) != (c.borne > 0) {
				t.Errorf("%#v was borne for %v and logged %d times: %v", c.err, borne, logged, err)
			}
		})
	}
}

func TestADuplicateThatNamesNoIndexIsNeitherARepeatNorADeadLetter(t *testing.T) {
	refusal := mongo.WriteError{Code: CodeDuplicateKey}
	_, err := ReasonFor(refusal)
	testenv.WantError(t, err, "without naming its index")
	testenv.Equal(t, IsDuplicateID(refusal), false)
}

func TestOldServersAreRefused(t *testing.T) {
	for server, refusal := range map[Server]string{
		{false, [3]int{4, 4, 29}}: "needs 5.0 or later",
		{true, [3]int{5, 0, 29}}:  "upgrade to 5.0.30",
		{true, [3]int{6, 0, 13}}:  "upgrade to 6.0.14",
		{true, [3]int{6, 3, 20}}:  "upgrade to 6.0.14",
		{true, [3]int{7, 0, 5}}:   "upgrade to 7.0.6",

		{false, [3]int{5, 0, 0}}: "", {false, [3]int{7, 0, 5}}: "", {true, [3]int{5, 0, 30}}: "",
		{true, [3]int{7, 0, 6}}: "", {true, [3]int{8, 0, 0}}: "", {true, [3]int{10, 1, 0}}: "",
	} {
		if refusal == "" {
			testenv.Check(t, server.refuseOld())
		} else {
			testenv.WantError(t, server.refuseOld(), refusal)
		}
	}
}

func TestAtlasIsNotAdvisedAGrantThatItWouldUndo(t *testing.T) {
	for uri, advice := range map[string]string{
		"mongodb+srv://u:p@Cluster0.abcde.mongodb.net/": "dbAdmin@shop in Atlas's console",
		"mongodb://a.abcde.mongodb.net:1024,b/":         "dbAdmin@shop in Atlas's console",
		"mongodb://mongodb.net.example/":                `grantRolesToUser("job", [{role: "dbAdmin", db: "shop"}])`,
	} {
		db := Database{client: &client{hosts: mongouri.Describe(uri)}}
		if got := db.GrantAdvice("job", "admin", "dbAdmin", "shop"); !strings.Contains(got, advice) {
			t.Errorf("%s: %s", uri, got)
		}
	}
}
