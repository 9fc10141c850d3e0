package mongodb

import (
	"context"
	"fmt"
	"slices"
	"strings"
)

// Server is what answers at the URI.
type Server struct {
	// IsRouter is set for a mongos.
	IsRouter bool
	Version  [3]int
}

// Server asks once, and refuses a server that is too old for our promises.
func (d *Database) Server(ctx context.Context) (Server, error) {
	if known := d.server.Load(); known != nil {
		return *known, nil
	}
	var hello struct{ Msg string }
	var build struct {
		Version []int `bson:"versionArray"`
	}
	// The oldest servers lack hello, so the version comes first.
	if err := d.RunCommand(ctx, Field("buildInfo", 1)).Decode(&build); err != nil {
		return Server{}, err
	}
	var server Server
	copy(server.Version[:], build.Version)
	if err := server.refuseOld(); err != nil {
		return Server{}, err
	}
	if err := d.RunCommand(ctx, Field("hello", 1)).Decode(&hello); err != nil {
		return Server{}, err
	}
	server.IsRouter = hello.Msg == "isdbgrid"
	if err := server.refuseOld(); err != nil {
		return Server{}, err
	}
	d.server.Store(&server)
	return server, nil
}

const oldestMajor = 5

// oldestRouters has, for the major versions before 8, the first patch of the x.0 series in which mongos reports a write
// concern error even when every insert was a duplicate. The other series of those versions are out of support.
var oldestRouters = map[int]int{5: 30, 6: 14, 7: 6}

func (s Server) refuseOld() error {
	major, minor, patch := s.Version[0], s.Version[1], s.Version[2]
	if major < oldestMajor {
		return fmt.Errorf("the server is MongoDB %d.%d.%d, and spanbeam needs %d.0 or later", major, minor, patch,
			oldestMajor)
	}
	if oldest, listed := oldestRouters[major]; s.IsRouter && listed && (minor > 0 || patch < oldest) {
		return fmt.Errorf("mongos %d.%d.%d can report a write as safe that a failover may still undo: "+
			"upgrade to %d.0.%d or a later patch, or to 8.0", major, minor, patch, major, oldest)
	}
	return nil
}

// GrantAdvice says how to give a user a built-in role on a database.
func (d *Database) GrantAdvice(user, userDatabase, role, database string) string {
	isAtlas := slices.ContainsFunc(strings.Split(d.hosts, ","), func(host string) bool {
		name, _, _ := strings.Cut(host, ":")
		return strings.HasSuffix(name, ".mongodb.net") || strings.HasSuffix(name, ".mongodbgov.net")
	})
	if isAtlas {
		return fmt.Sprintf("give that user %s@%s in Atlas's console, CLI or API, since Atlas undoes a grant that is "+
			"made in a shell", role, database)
	}
	return fmt.Sprintf("run db.getSiblingDB(%q).grantRolesToUser(%q, [{role: %q, db: %q}])",
		userDatabase, user, role, database)
}
