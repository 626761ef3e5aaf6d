//go:build linux

package main

import (
	"go/ast"
	"go/parser"
	"go/token"
	"os/exec"
	"slices"
	"strings"
	"testing"
)

func TestPackagesImportOnlyWhatTheArchitectureAllows(t *testing.T) {
	list := exec.Command("go", "list", "-f", `{{.ImportPath}} {{join .Imports " "}}`, "./...")
	list.Dir = repository
	output, err := list.Output()
	if err != nil {
		t.Fatalf("go list: %v", err)
	}
	rows := tableRows(t, "architecture.md")
	// All the packages under integration share one row.
	rowOf := func(path string) string {
		if name := strings.TrimPrefix(path, module); !strings.HasPrefix(name, "integration") {
			return name
		}
		return "integration"
	}
	for line := range strings.Lines(string(output)) {
		paths := strings.Fields(line)
		name := rowOf(paths[0])
		if rows[name] == nil {
			t.Errorf("%s is not in the table of packages", name)
			continue
		}
		allowed := append(strings.Split(rows[name][1], ", "), name)
		for _, path := range paths[1:] {
			forbidden := strings.HasPrefix(path, module) && allowed[0] != "anything" && !slices.Contains(allowed, rowOf(path))
			if forbidden || path == "github.com/docker/docker/client" && name != "internal/docker" && name != "integration" {
				t.Errorf("%s may not import %s", name, path)
			}
		}
	}
}

// eachNode visits the syntax of the product, without its tests and its generated code.
func eachNode(t *testing.T, visit func(n ast.Node, where token.Position)) {
	t.Helper()
	list := exec.Command("go", "list", "-f", `{{range .GoFiles}}{{$.Dir}}/{{.}}{{"\n"}}{{end}}`, "./cmd/...", "./cri", "./shim", "./stats", "./runtimecm", "./internal/...")
	list.Dir = repository
	output, err := list.Output()
	if err != nil || len(output) == 0 {
		t.Fatalf("go list: %v", err)
	}
	files := token.NewFileSet()
	for path := range strings.Lines(string(output)) {
		file, err := parser.ParseFile(files, strings.TrimSpace(path), nil, parser.SkipObjectResolution)
		if err != nil {
			t.Fatal(err)
		}
		for n := range ast.Preorder(file) {
			visit(n, files.Position(n.Pos()))
		}
	}
}

// A reader skips the head of an if as a mere question. It may declare names, or fetch the err or ok that it tests.
func TestNoIfHeadHidesAStep(t *testing.T) {
	eachNode(t, func(n ast.Node, where token.Position) {
		head, isIf := n.(*ast.IfStmt)
		if !isIf || head.Init == nil {
			return
		}
		if assignment, assigns := head.Init.(*ast.AssignStmt); assigns {
			last, isName := assignment.Lhs[len(assignment.Lhs)-1].(*ast.Ident)
			if assignment.Tok == token.DEFINE || isName && (last.Name == "err" || last.Name == "ok") && mentions(head.Cond, last.Name) {
				return
			}
		}
		t.Errorf("%s: put this step on a line of its own", where)
	})
}

func mentions(expression ast.Expr, name string) bool {
	for n := range ast.Preorder(expression) {
		if used, isName := n.(*ast.Ident); isName && used.Name == name {
			return true
		}
	}
	return false
}
