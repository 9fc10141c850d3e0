package streamtest

import (
	"slices"
	"strings"

	"google.golang.org/grpc/codes"
)

// Grant runs GRANT statements, separated by semicolons and written in the database's
// dialect. So a test can run the very statements that an error advises. In GoogleSQL:
//
//	GRANT SELECT ON TABLE t, s.u TO ROLE r
//	GRANT SELECT (a, b) ON TABLE t TO ROLE r
//	GRANT USAGE ON SCHEMA s TO ROLE r
//	GRANT SELECT ON CHANGE STREAM Changes TO ROLE r
//	GRANT EXECUTE ON TABLE FUNCTION READ_Changes TO ROLE r
//	GRANT ROLE spanner_info_reader TO ROLE r
//
// PostgreSQL leaves out the word ROLE, and has FUNCTION spanner.read_json_changes.
func (s *Server) Grant(statements string) {
	s.alter(func(sc *schema) {
		for _, g := range sc.parseGrants(statements, "grant", "to") {
			if !slices.Contains(sc.grants, g) {
				sc.grants = append(slices.Clip(sc.grants), g)
			}
		}
	})
}

// Revoke runs REVOKE statements, which are like those of [Server.Grant] with FROM in place of TO.
// Queries that are open go on.
func (s *Server) Revoke(statements string) {
	s.alter(func(sc *schema) {
		revoked := sc.parseGrants(statements, "revoke", "from")
		isRevoked := func(g grant) bool { return slices.Contains(revoked, g) }
		sc.grants = slices.DeleteFunc(slices.Clone(sc.grants), isRevoked)
	})
}

type grantParser struct {
	parser
	schema *schema
}

func (sc *schema) parseGrants(statements, verb, preposition string) (grants []grant) {
	p := &grantParser{newParser(statements, sc.config.Postgres), sc}
	for len(p.tokens) > 0 {
		p.expect(verb)
		privileges := p.privileges()
		p.expect(preposition)
		for _, role := range p.roles() {
			for _, privilege := range privileges {
				if slices.Contains(systemRoles, role) && (role != publicRole || privilege.kind == membership) {
					p.fail(codes.InvalidArgument, "the system role "+role+" cannot be given that")
				}
				grants = append(grants, grant{role, privilege})
			}
		}
		if len(p.tokens) > 0 {
			p.expect(";")
		}
	}
	mustSucceed(p.err)
	return grants
}

func (p *grantParser) roles() (roles []string) {
	if !p.postgres {
		p.expect("role")
	}
	p.list(",", func() {
		role := p.name()
		p.require(p.schema.hasRole(role), "role", role)
		roles = append(roles, role)
	})
	return roles
}

func (p *grantParser) privileges() []privilege {
	switch {
	case p.accept("usage"):
		return p.objects("on schema", func(name string) []privilege {
			return []privilege{{kind: usageOnSchema, name: name}}
		})
	case p.accept("execute"):
		return p.objects(p.schema.config.byDialect("on table function", "on function"), p.function)
	case !p.accept("select"):
		return mapSlice(p.roles(), memberOf)
	case len(p.tokens) > 1 && strings.EqualFold(p.tokens[1], "change"):
		return p.objects("on change stream", p.stream)
	}
	var columns []string
	if p.accept("(") {
		p.list(",", func() { columns = append(columns, p.name()) })
		p.expect(")")
	}
	return p.objects("on table", func(name string) []privilege { return p.table(name, columns) })
}

// objects reads the given words and then a list of names.
func (p *grantParser) objects(words string, privilegesOn func(name string) []privilege) (privileges []privilege) {
	for word := range strings.FieldsSeq(words) {
		p.expect(word)
	}
	p.list(",", func() { privileges = append(privileges, privilegesOn(strings.Join(p.path(), "."))...) })
	return privileges
}

func (p *grantParser) function(name string) []privilege {
	placement, exists := p.schema.config.placementOf(name)
	p.require(exists && !p.schema.streamDropped, "function", name)
	return []privilege{{kind: executeOnFunction, name: placement}}
}

func (p *grantParser) stream(name string) []privilege {
	config := p.schema.config
	p.require(config.sameName(config.Stream, name) && !p.schema.streamDropped, "change stream", name)
	return []privilege{{kind: selectOnStream}}
}

func (p *grantParser) table(name string, columns []string) []privilege {
	t := p.schema.table(name)
	p.require(t != nil, "table", name)
	switch {
	case t == nil:
		return nil
	case columns == nil:
		return []privilege{onTable(t)}
	default:
		return mapSlice(columns, func(column string) privilege { return onColumn(t, t.column(column)) })
	}
}

func (p *grantParser) require(exists bool, kind, name string) {
	if !exists {
		p.fail(codes.NotFound, "there is no "+kind+" "+name)
	}
}
