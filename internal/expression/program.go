package expression

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"cel.dev/cel-go/cel"
	"cel.dev/cel-go/common/types"
	"cel.dev/cel-go/common/types/ref"
	"cel.dev/cel-go/common/types/traits"
	"cel.dev/cel-go/interpreter"

	"github.com/spanbeam/spanbeam/changestreams"
)

const (
	// maxCost is in CEL's units: about one for each step, and one for each ten bytes that a step goes through.
	maxCost = 1_000_000
	// maxDuration ends a loop whose steps CEL counts as cheaper than they are.
	maxDuration = 10 * time.Second
)

// Check reports whether the expression suits columns of these types, one for each of Columns.
func (p *Parsed) Check(columns []changestreams.Type, wantsBool bool) error {
	_, checked, err := p.check(func(i int) *cel.Type { return typeOf(columns[i]) })
	switch {
	case err != nil && slices.Contains(columns, changestreams.TypeNumeric):
		return fmt.Errorf("%w (a NUMERIC is exact text here: to calculate with it, write double(row.Name))", err)
	case err != nil:
		return err
	case wantsBool && !checked.OutputType().IsExactType(cel.BoolType) && !checked.OutputType().IsExactType(cel.DynType):
		return fmt.Errorf("it gives a value of type %s, not true or false", checked.OutputType())
	}
	return nil
}

func (p *Parsed) check(typeAt func(column int) *cel.Type) (*cel.Env, *cel.Ast, error) {
	var variables []cel.EnvOption
	for i, column := range p.Columns {
		variables = append(variables,
			cel.Variable(valuePrefix+column, typeAt(i)), cel.Variable(nullPrefix+column, cel.BoolType))
	}
	env, err := baseEnv()
	if err == nil {
		env, err = env.Extend(variables...)
	}
	if err != nil {
		return nil, nil, err
	}
	checked, issues := env.Check(p.tree)
	if issues.Err() != nil {
		return nil, nil, firstOf(issues)
	}
	return env, checked, nil
}

// Program is an expression that is ready to run. It is for one goroutine.
type Program struct {
	columns []string
	program cel.Program
	hasLoop bool
	row     activation
}

// Compile takes the columns' types from the values that it is given, so it needs no catalog.
func Compile(text string) (*Program, error) {
	p, err := Parse(text)
	if err != nil {
		return nil, err
	}
	env, checked, err := p.check(func(int) *cel.Type { return cel.DynType })
	if err != nil {
		return nil, err
	}
	var options []cel.ProgramOption
	if !p.onlyCompares {
		options = append(options, cel.CostTracking(costs{}), cel.CostLimit(maxCost), cel.InterruptCheckFrequency(100),
			cel.OptimizeRegex(interpreter.MatchesRegexOptimization))
	}
	program, err := env.Program(checked, options...)
	row := activation{columns: p.Columns, values: make([]changestreams.Value, len(p.Columns))}
	return &Program{p.Columns, program, p.hasLoop, row}, err
}

// Evaluate returns the expression's value for a row, whose columns get returns. No error quotes a value.
func (p *Program) Evaluate(get func(column string) changestreams.Value) (changestreams.Value, error) {
	defer clear(p.row.values)
	for i, column := range p.columns {
		if p.row.values[i] = get(column); p.row.values[i].IsAbsent() {
			return changestreams.Value{}, fmt.Errorf("the change does not report column %s", column)
		}
	}
	if !p.hasLoop {
		result, _, err := p.program.Eval(&p.row)
		return resultOf(result, err)
	}
	ctx, cancel := context.WithTimeout(context.Background(), maxDuration)
	defer cancel()
	result, _, err := p.program.ContextEval(ctx, &p.row)
	return resultOf(result, cmp.Or(ctx.Err(), err))
}

// costs counts the calls that CEL would take for a single step.
type costs struct{}

func (costs) CallCost(_, overloadID string, arguments []ref.Val, result ref.Val) *uint64 {
	// Joining lists is cheap, so a few steps could make one that no search gets through.
	if list, isList := result.(traits.Lister); isList && list.Size().(types.Int) > maxCost {
		return new(uint64(maxCost + 1))
	} else if overloadID != "" {
		return nil
	}
	// The types are known only now.
	size := 0
	for _, argument := range arguments {
		switch argument := argument.(type) {
		case types.String:
			size += len(argument)
		case types.Bytes:
			size += len(argument)
		}
	}
	return new(uint64(1 + size/10))
}

// failures are the parts of CEL's messages that quote no value.
var failures = []string{
	"division by zero", "modulus by zero", "overflow", "no such key", "index out of", "type conversion error",
	"no such overload", "cost limit exceeded",
}

func resultOf(result ref.Val, err error) (changestreams.Value, error) {
	if err == nil {
		return valueOf(result)
	} else if errors.Is(err, context.DeadlineExceeded) {
		return changestreams.Value{}, errors.New("cost limit exceeded")
	}
	for _, failure := range failures {
		if strings.Contains(err.Error(), failure) {
			return changestreams.Value{}, errors.New(failure)
		}
	}
	return changestreams.Value{}, errors.New("a value does not suit it")
}

// activation gives CEL the values of a row, each only if it is asked for.
type activation struct {
	columns []string
	values  []changestreams.Value
}

func (a *activation) Parent() interpreter.Activation { return nil }

func (a *activation) ResolveName(name string) (any, bool) {
	prefix, column, _ := strings.Cut(name, ".")
	at := slices.Index(a.columns, column)
	switch {
	case at < 0:
		return nil, false
	case prefix != rowName:
		return types.Bool(a.values[at].IsNull()), true
	case a.values[at].IsNull():
		return unknown, true
	}
	return celValueOf(a.values[at]), true
}

// unknown stands for NULL. CEL passes it through functions, and through && and ||, just as SQL passes NULL.
var unknown = types.NewUnknown(0, nil)
