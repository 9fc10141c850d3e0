package collections

import (
	"context"
	"fmt"
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/spanbeam/spanbeam/internal/mongodb/bsondoc"
)

// rights is the authInfo of connectionStatus.
type rights struct {
	Users      []struct{ User, DB string } `bson:"authenticatedUsers"`
	Privileges []privilege                 `bson:"authenticatedUserPrivileges"`
}

type privilege struct {
	Resource struct {
		DB, Collection *string
		AnyResource    bool `bson:"anyResource"`
	}
	Actions []string
}

func (m *Manager) rights(ctx context.Context) (rights, error) {
	var status struct {
		AuthInfo rights `bson:"authInfo"`
	}
	err := m.db.RunCommand(ctx,
		bson.D{{Key: "connectionStatus", Value: 1}, {Key: "showPrivileges", Value: true}}).Decode(&status)
	return status.AuthInfo, err
}

// allow is true where nobody has logged in: either the server checks nothing, or it will say so itself.
func (r rights) allow(action, database, collection string) bool {
	covers := func(pattern *string, name string) bool { return pattern != nil && (*pattern == "" || *pattern == name) }
	return len(r.Users) == 0 || slices.ContainsFunc(r.Privileges, func(p privilege) bool {
		return (slices.Contains(p.Actions, action) || slices.Contains(p.Actions, "anyAction")) &&
			(p.Resource.AnyResource || covers(p.Resource.DB, database) && covers(p.Resource.Collection, collection))
	})
}

func (m *Manager) checkRights(ctx context.Context, specs []Spec) error {
	granted, err := m.rights(ctx)
	if err != nil {
		return err
	}
	names := slices.Clone(bsondoc.OwnCollections)
	for _, spec := range specs {
		names = append(names, spec.Name)
	}
	for _, collection := range names {
		for _, action := range []string{"find", "insert", "update", "createIndex", "listIndexes"} {
			if !granted.allow(action, m.db.Name(), collection) {
				return m.missingRight(ctx, fmt.Sprintf("%s on %s.%s", action, m.db.Name(), collection), "readWrite",
					m.db.Name())
			}
		}
	}
	return nil
}

func (m *Manager) missingRight(ctx context.Context, what, role, database string) error {
	granted, err := m.rights(ctx)
	if err != nil {
		return err
	}
	if len(granted.Users) == 0 {
		return fmt.Errorf("MongoDB wants a login to %s: put a user and password in the URI", what)
	}
	user := granted.Users[0]
	return fmt.Errorf("MongoDB user %s may not %s: %s", user.User, what,
		m.db.GrantAdvice(user.User, user.DB, role, database))
}
