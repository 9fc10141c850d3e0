package streamtest

import (
	"regexp"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/structpb"
)

// statement is the little SQL that the simulator knows:
//
//	SELECT columns [FROM name [(arguments)] [WHERE column = value AND ...] [ORDER BY columns]]
type statement struct {
	columns   []string
	from      []string
	isCall    bool
	arguments []namedValue
	where     []namedValue
	orderBy   []string
}

type namedValue struct {
	name  string
	value *structpb.Value
}

var sqlToken = regexp.MustCompile("`[^`]*`" + `|"[^"]*"|'[^']*'|[@$]?\w+|=>|::|\S`)

type parser struct {
	tokens   []string
	params   map[string]*structpb.Value
	postgres bool
	err      error
}

func newParser(sql string, postgres bool) parser {
	return parser{tokens: sqlToken.FindAllString(sql, -1), postgres: postgres}
}

func parseSQL(request *sqlRequest, postgres bool) (statement, error) {
	p := newParser(request.GetSql(), postgres)
	p.params = request.GetParams().GetFields()
	var st statement
	p.expect("select")
	p.list(",", func() { st.columns = append(st.columns, p.name()) })
	if p.accept("from") {
		st.from = p.path()
		st.isCall = p.accept("(")
		if st.isCall {
			p.call(&st)
		} else {
			p.clauses(&st)
		}
	}
	p.accept(";")
	if len(p.tokens) > 0 && st.isCall {
		p.fail(codes.Unimplemented, "Change stream queries must not be combined with other SQL constructs")
	} else if len(p.tokens) > 0 {
		p.unexpected()
	}
	return st, p.err
}

func (p *parser) call(st *statement) {
	p.list(",", func() {
		var argument namedValue
		if len(p.tokens) > 1 && p.tokens[1] == "=>" {
			argument.name = strings.ToLower(p.name())
			p.expect("=>")
		}
		argument.value = p.value()
		st.arguments = append(st.arguments, argument)
	})
	if !p.accept(")") {
		p.notAValue()
	}
}

func (p *parser) clauses(st *statement) {
	if p.accept("where") {
		p.list("and", func() {
			column := p.name()
			p.expect("=")
			st.where = append(st.where, namedValue{column, p.value()})
		})
	}
	if p.accept("order") {
		p.expect("by")
		p.list(",", func() { st.orderBy = append(st.orderBy, p.name()) })
	}
}

func (p *parser) value() *structpb.Value {
	p.accept("timestamp")
	token := p.next()
	if p.accept("::") {
		p.next()
	}
	switch lower := strings.ToLower(token); {
	case token == "":
		return nil
	case lower == "null":
		return structpb.NewNullValue()
	case lower == "true" || lower == "false":
		return structpb.NewBoolValue(lower == "true")
	case token[0] >= '0' && token[0] <= '9':
		return structpb.NewStringValue(token)
	case len(token) > 1 && (token[0] == '\'' || token[0] == '"' && !p.postgres):
		return structpb.NewStringValue(token[1 : len(token)-1])
	case token[0] == '@' && !p.postgres:
		return p.param(token[1:])
	case token[0] == '$' && p.postgres:
		return p.param("p" + token[1:])
	default:
		p.notAValue()
		return nil
	}
}

func (p *parser) param(name string) *structpb.Value {
	for given, value := range p.params {
		if strings.EqualFold(given, name) {
			return value
		}
	}
	p.fail(codes.InvalidArgument, "No parameter found for binding: "+name)
	return nil
}

// name reads an identifier. PostgreSQL folds one that is not quoted.
func (p *parser) name() string {
	switch token := p.next(); {
	case len(token) > 1 && (token[0] == '`' || token[0] == '"'):
		return token[1 : len(token)-1]
	case p.postgres:
		return strings.ToLower(token)
	default:
		return token
	}
}

// path reads names that are joined by dots.
func (p *parser) path() (names []string) {
	p.list(".", func() { names = append(names, p.name()) })
	return names
}

func (p *parser) list(separator string, item func()) {
	for item(); p.accept(separator); {
		item()
	}
}

func (p *parser) next() string {
	if len(p.tokens) == 0 {
		p.unexpected()
		return ""
	}
	token := p.tokens[0]
	p.tokens = p.tokens[1:]
	return token
}

func (p *parser) accept(word string) bool {
	if len(p.tokens) == 0 || !strings.EqualFold(p.tokens[0], word) {
		return false
	}
	p.next()
	return true
}

func (p *parser) expect(word string) {
	if !p.accept(word) {
		p.unexpected()
	}
}

func (p *parser) unexpected() {
	p.fail(codes.InvalidArgument, `Syntax error, or SQL that the simulator lacks, at "`+strings.Join(p.tokens, " ")+`"`)
}

func (p *parser) notAValue() {
	p.fail(codes.InvalidArgument, "An argument is not a literal or parameter")
}

// fail keeps the first error, and stops the parser.
func (p *parser) fail(code codes.Code, message string) {
	if p.err == nil {
		p.err = status.Error(code, message)
	}
	p.tokens = nil
}
