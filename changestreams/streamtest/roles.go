package streamtest

import (
	"slices"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

const (
	publicRole = "public"
	infoReader = "spanner_info_reader"
)

var systemRoles = []string{publicRole, infoReader, "spanner_sys_reader"}

type privilegeKind int

const (
	membership privilegeKind = iota
	selectOnTable
	selectOnColumn
	selectOnStream
	executeOnFunction
	usageOnSchema
)

type privilege struct {
	kind privilegeKind
	// name is that of a role, a schema, or a read function's placement.
	name string
	// tableID and slot die with their table and column, as grants do in Spanner.
	tableID, slot int
}

type grant struct {
	role string
	privilege
}

// CreateRole adds a database role that has no privilege. Until the first one is
// created, a session may name any role, and that role may do everything.
func (s *Server) CreateRole(name string) {
	s.alter(func(sc *schema) {
		if sc.hasRole(name) {
			misuse("role %s exists already", name)
		}
		sc.roles = append(slices.Clip(sc.roles), name)
	})
}

func (sc *schema) hasRole(name string) bool {
	return slices.Contains(sc.roles, name) || slices.Contains(systemRoles, name)
}

func (sc *schema) enforces(role string) bool { return role != "" && len(sc.roles) > 0 }

func (sc *schema) checkRole(role string) error {
	if sc.enforces(role) && !sc.hasRole(role) {
		return status.Errorf(codes.PermissionDenied, "Role not found: %s.", role)
	}
	return nil
}

// access is what one session may do.
type access struct {
	role string
	// held has the role's own and inherited privileges. It is nil if the session may do everything.
	held map[privilege]bool
}

func (sc *schema) accessOf(role string) access {
	if !sc.enforces(role) {
		return access{role: role}
	}
	held := map[privilege]bool{memberOf(role): true, memberOf(publicRole): true}
	for known := 0; known < len(held); {
		known = len(held)
		for _, g := range sc.grants {
			if held[memberOf(g.role)] {
				held[g.privilege] = true
			}
		}
	}
	return access{role, held}
}

func memberOf(role string) privilege { return privilege{kind: membership, name: role} }

func onTable(t *table) privilege { return privilege{kind: selectOnTable, tableID: t.id} }

func onColumn(t *table, c *tableColumn) privilege {
	return privilege{kind: selectOnColumn, tableID: t.id, slot: c.slot}
}

func (a access) has(p privilege) bool { return a.held == nil || a.held[p] }

// sees reports whether the catalog shows what the privilege is about.
func (a access) sees(p privilege) bool { return a.has(p) || a.has(memberOf(infoReader)) }

func (a access) seesColumn(t *table, c *tableColumn) bool {
	return a.sees(onTable(t)) || a.sees(onColumn(t, c))
}

func (a access) checkRead(config *Config, t *table, columns []tableColumn) error {
	schema, _ := config.splitName(t.name)
	if schema != config.defaultSchema() && !a.has(privilege{kind: usageOnSchema, name: schema}) {
		return a.denied("schema", schema)
	}
	for i := range columns {
		if !a.has(onTable(t)) && !a.has(onColumn(t, &columns[i])) {
			return a.denied("table", t.name)
		}
	}
	return nil
}

func (a access) checkStreamQuery(config *Config, placement string) error {
	switch {
	case !a.has(privilege{kind: executeOnFunction, name: placement}):
		return a.denied("table function", config.function(placement))
	case !a.has(privilege{kind: selectOnStream}):
		return a.denied("change stream", config.Stream)
	default:
		return nil
	}
}

func (a access) denied(kind, name string) error {
	return status.Errorf(codes.PermissionDenied, "Role %s does not have required privileges on %s %s.",
		a.role, kind, name)
}
