package main

import (
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"slices"
	"strconv"
	"strings"
)

// forms has what each edit makes of its target. Dead code stays, so that its variables and imports are still used.
var forms = map[string]string{"skip": "if false { %s }", "true": "(true || (%s))", "false": "(false && (%s))"}

// restructure makes an edit, such as "false 2", to a line of Go. testdata/guards/README.md describes the edits.
func restructure(source string, at line, edit string) (string, error) {
	files := token.NewFileSet()
	file, err := parser.ParseFile(files, at.file, source, parser.SkipObjectResolution)
	if err != nil {
		return "", err
	}
	statements := slices.DeleteFunc(slices.Collect(ast.Preorder(file)), func(node ast.Node) bool {
		_, isStatement := node.(ast.Stmt)
		return !isStatement || files.Position(node.Pos()).Line != at.index+1
	})
	verb, number, isNumbered := strings.Cut(edit, " ")
	n, _ := strconv.Atoi(number)
	var target ast.Node
	switch tested := conditions(statements); {
	case edit == "skip" && len(statements) > 0:
		target = statements[0]
	case !isNumbered && len(tested) == 1:
		target = tested[0]
	case verb != "skip" && n >= 1 && n <= len(operands(tested...)):
		target = operands(tested...)[n-1]
	}
	if target == nil || forms[verb] == "" {
		return "", fmt.Errorf("%s has nothing to which the edit %q applies", at, edit)
	}
	from, to := files.Position(target.Pos()).Offset, files.Position(target.End()).Offset
	return source[:from] + fmt.Sprintf(forms[verb], source[from:to]) + source[to:], nil
}

// conditions returns what a line's last if, case or return tests, or else what the line assigns.
func conditions(statements []ast.Node) (tested []ast.Expr) {
	for _, statement := range statements {
		switch s := statement.(type) {
		case *ast.IfStmt:
			tested = []ast.Expr{s.Cond}
		case *ast.CaseClause:
			tested = s.List
		case *ast.ReturnStmt:
			tested = s.Results[max(0, len(s.Results)-1):]
		case *ast.AssignStmt:
			if tested == nil {
				tested = s.Rhs[len(s.Rhs)-1:]
			}
		}
	}
	return tested
}

// operands splits conditions at each && and ||, from left to right.
func operands(tested ...ast.Expr) (all []ast.Expr) {
	for _, condition := range tested {
		if pair, ok := ast.Unparen(condition).(*ast.BinaryExpr); ok && (pair.Op == token.LAND || pair.Op == token.LOR) {
			all = append(all, operands(pair.X, pair.Y)...)
		} else {
			all = append(all, condition)
		}
	}
	return all
}
