// Package expression evaluates CEL over a row. NULL behaves as it does in SQL, and the cost of one row is capped.
package expression

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	"cel.dev/cel-go/cel"
	"cel.dev/cel-go/common/ast"
	"cel.dev/cel-go/common/operators"
	"cel.dev/cel-go/common/types"
	"cel.dev/cel-go/common/types/ref"
	"cel.dev/cel-go/ext"
)

const (
	maxLength = 4096
	// maxInsertion bounds what replace and join put in. Their cost is only counted once they have built their result.
	maxInsertion = 32

	rowName = "row"
	// Each use of a column becomes a variable, whose name is the column's after one of these.
	valuePrefix = "row."
	nullPrefix  = "isNull."
)

var baseEnv = sync.OnceValues(func() (*cel.Env, error) {
	return cel.NewEnv(ext.Strings(), ext.Math(), cel.CrossTypeNumericComparisons(true),
		cel.ParserExpressionSizeLimit(maxLength), cel.ParserErrorRecoveryLimit(0))
})

// Parsed is an expression whose syntax is right.
type Parsed struct {
	// Columns are those that it reads, as it spells them.
	Columns []string

	tree *cel.Ast
	// onlyCompares says that it builds no value and has no loop, so that its cost need not be counted.
	onlyCompares, hasLoop bool
}

// Parse reads an expression.
func Parse(text string) (*Parsed, error) {
	env, err := baseEnv()
	if err != nil {
		return nil, err
	} else if len(text) > maxLength {
		return nil, fmt.Errorf("an expression has at most %d bytes", maxLength)
	}
	tree, issues := env.Parse(text)
	if issues.Err() != nil {
		return nil, firstOf(issues)
	}
	p := &Parsed{tree: tree, onlyCompares: true}
	ast.PreOrderVisit(tree.NativeRep().Expr(), ast.NewExprVisitor(func(e ast.Expr) {
		if err == nil {
			err = p.rewrite(e)
		}
	}))
	return p, err
}

func firstOf(issues *cel.Issues) error {
	first := issues.Errors()[0]
	message := strings.TrimSuffix(first.Message, " (in container '')")
	if name, isName := strings.CutPrefix(message, "undeclared reference to "); isName {
		message = name + " is unknown: write a column as row.Name, and text in quotes"
	}
	return fmt.Errorf("at character %d: %s", first.Location.Column()+1, message)
}

var comparisons = []string{
	operators.Equals, operators.NotEquals, operators.Less, operators.LessEquals, operators.Greater,
	operators.GreaterEquals, operators.LogicalAnd, operators.LogicalOr, operators.LogicalNot, operators.Conditional,
}

// rewrite makes a variable of a column, or of a test whether it is NULL.
func (p *Parsed) rewrite(e ast.Expr) error {
	factory := ast.NewExprFactory()
	variable := func(prefix, column string) ast.Expr {
		if !slices.Contains(p.Columns, column) {
			p.Columns = append(p.Columns, column)
		}
		return factory.NewIdent(e.ID(), prefix+column)
	}
	if column, isColumn := columnOf(e); isColumn {
		if e.Kind() == ast.SelectKind && e.AsSelect().IsTestOnly() {
			return fmt.Errorf("a row has all its columns: for has(row.%s), write row.%[1]s != null", column)
		}
		e.SetKindCase(variable(valuePrefix, column))
	}
	if e.Kind() == ast.ComprehensionKind {
		p.onlyCompares, p.hasLoop = false, true
		if e.AsComprehension().IterVar() == rowName {
			return errors.New("a loop's variable cannot be called row")
		}
	}
	if e.Kind() != ast.CallKind {
		return nil
	}
	call := e.AsCall()
	p.onlyCompares = p.onlyCompares && slices.Contains(comparisons, call.FunctionName())
	switch name, arguments := call.FunctionName(), call.Args(); {
	case name == operators.Equals || name == operators.NotEquals:
		for i, side := range arguments {
			if column, isColumn := columnOf(side); isColumn && literalOf(arguments[1-i]) == types.NullValue {
				side.SetKindCase(variable(nullPrefix, column))
				arguments[1-i].SetKindCase(factory.NewLiteral(e.ID(), types.True))
			}
		}
	case name == "replace" && len(arguments) > 1:
		return checkInsertion(name, arguments[1])
	case name == "join" && len(arguments) > 0:
		return checkInsertion(name, arguments[0])
	}
	return nil
}

// columnOf takes row.Name and row["Name"].
func columnOf(e ast.Expr) (string, bool) {
	isRow := func(e ast.Expr) bool { return e.Kind() == ast.IdentKind && e.AsIdent() == rowName }
	switch {
	case e.Kind() == ast.SelectKind && isRow(e.AsSelect().Operand()):
		return e.AsSelect().FieldName(), true
	case e.Kind() == ast.CallKind && e.AsCall().FunctionName() == operators.Index && isRow(e.AsCall().Args()[0]):
		name, isText := literalOf(e.AsCall().Args()[1]).(types.String)
		return string(name), isText
	}
	return "", false
}

func literalOf(e ast.Expr) ref.Val {
	if e.Kind() != ast.LiteralKind {
		return nil
	}
	return e.AsLiteral()
}

func checkInsertion(function string, inserted ast.Expr) error {
	if text, isText := literalOf(inserted).(types.String); !isText || len(text) > maxInsertion {
		return fmt.Errorf("what %s puts in must be quoted text of at most %d bytes", function, maxInsertion)
	}
	return nil
}
