//go:build linux

package main

import (
	"bytes"
	"encoding/json"
	"go/ast"
	"go/importer"
	"go/parser"
	"go/token"
	"go/types"
	"io"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// listed is what go list says of a package.
type listed struct {
	ImportPath, Dir, Export string
	GoFiles, Imports        []string
}

// ours lists the module's packages, and the compiled form of each package that they need.
func ours(t *testing.T) (packages []listed, exports map[string]string) {
	t.Helper()
	list := exec.Command("go", "list", "-json=ImportPath,Dir,Export,GoFiles,Imports", "-export", "-deps", "./...")
	list.Dir, list.Env = repository, append(os.Environ(), "CGO_ENABLED=0")
	output, err := list.Output()
	if err != nil {
		t.Fatalf("go list: %v", err)
	}
	exports = map[string]string{}
	for decoder := json.NewDecoder(bytes.NewReader(output)); decoder.More(); {
		var p listed
		if err := decoder.Decode(&p); err != nil {
			t.Fatal(err)
		}
		exports[p.ImportPath] = p.Export
		if strings.HasPrefix(p.ImportPath, module) {
			packages = append(packages, p)
		}
	}
	return packages, exports
}

// isProduct leaves out what serves only tests, and generated code.
func (p listed) isProduct() bool {
	return !strings.HasPrefix(p.ImportPath, module+"integration") && !strings.HasSuffix(p.ImportPath, "test") && p.ImportPath != module+"proto"
}

func (p listed) parse(t *testing.T, positions *token.FileSet) (files []*ast.File) {
	t.Helper()
	for _, name := range p.GoFiles {
		file, err := parser.ParseFile(positions, filepath.Join(p.Dir, name), nil, parser.SkipObjectResolution)
		if err != nil {
			t.Fatal(err)
		}
		files = append(files, file)
	}
	return files
}

// uses are the packages that it imports, and those whose methods it calls through another's field or result.
func (p listed) uses(t *testing.T, positions *token.FileSet, compiled types.Importer) []string {
	t.Helper()
	used := slices.Clone(p.Imports)
	if !p.isProduct() {
		return used
	}
	info := &types.Info{Selections: map[*ast.SelectorExpr]*types.Selection{}}
	if _, err := (&types.Config{Importer: compiled}).Check(p.ImportPath, positions, p.parse(t, positions), info); err != nil {
		t.Fatal(err)
	}
	for _, selected := range info.Selections {
		if owner := selected.Obj().Pkg(); selected.Kind() != types.FieldVal && owner != nil && owner.Path() != module+"proto" {
			used = append(used, owner.Path())
		}
	}
	slices.Sort(used)
	return slices.Compact(used)
}

func TestPackagesUseOnlyWhatTheArchitectureAllows(t *testing.T) {
	packages, exports := ours(t)
	positions, rows := token.NewFileSet(), tableRows(t, "architecture.md")
	compiled := importer.ForCompiler(positions, "gc", func(path string) (io.ReadCloser, error) { return os.Open(exports[path]) })
	for _, p := range packages {
		row := strings.TrimPrefix(strings.TrimPrefix(p.ImportPath, module), "internal/")
		if strings.HasPrefix(row, "integration") {
			row = "integration"
		}
		if rows[row] == nil {
			t.Errorf("%s is not in the table of packages", row)
			continue
		}
		allowed := strings.Split(rows[row][1], ", ")
		for _, used := range p.uses(t, positions, compiled) {
			own := used == p.ImportPath || row == "integration" && strings.HasPrefix(used, module+row)
			forbidden := strings.HasPrefix(used, module) && !own && allowed[0] != "anything" && !slices.Contains(allowed, path.Base(used))
			if forbidden || used == "github.com/docker/docker/client" && row != "docker" && row != "integration" {
				t.Errorf("%s may not use %s", row, used)
			}
			if strings.HasPrefix(row, "agent/") && strings.HasPrefix(used, module) && !strings.HasPrefix(used, module+"internal/agent/") {
				t.Errorf("%s runs outside the daemon, so it may not use %s", row, used)
			}
		}
	}
}

func TestTheRequiredLibrariesAreInUse(t *testing.T) {
	packages, _ := ours(t)
	for _, library := range []string{
		"google.golang.org/grpc", "k8s.io/cri-api", "github.com/docker/docker/client", "github.com/containerd/cgroups/v3", "k8s.io/klog/v2",
		"github.com/opencontainers/runc/libcontainer",
	} {
		isOfIt := func(imported string) bool { return strings.HasPrefix(imported+"/", library+"/") }
		if !slices.ContainsFunc(packages, func(p listed) bool { return p.isProduct() && slices.ContainsFunc(p.Imports, isOfIt) }) {
			t.Errorf("no package of the product imports %s", library)
		}
	}
}

// eachNode visits the syntax of the product.
func eachNode(t *testing.T, visit func(n ast.Node, where token.Position)) {
	t.Helper()
	packages, _ := ours(t)
	positions := token.NewFileSet()
	for _, p := range slices.DeleteFunc(packages, func(p listed) bool { return !p.isProduct() }) {
		for _, file := range p.parse(t, positions) {
			for n := range ast.Preorder(file) {
				visit(n, positions.Position(n.Pos()))
			}
		}
	}
}

func TestNoStructEmbedsItsOptions(t *testing.T) {
	eachNode(t, func(n ast.Node, where token.Position) {
		if declared, isStruct := n.(*ast.StructType); isStruct {
			for _, field := range declared.Fields.List {
				if field.Names == nil && strings.HasSuffix(types.ExprString(field.Type), "Options") {
					t.Errorf("%s: this hands its dependencies to whoever has it", where)
				}
			}
		}
	})
}

func TestOnlyTheseFilesKnowWhichLauncherIsWhich(t *testing.T) {
	allowed := []string{
		"core/pod/holders.go", "core/pod/pause.go", // They choose one.
		"core/pod/store.go", "docker/translate/object.go", // They stand in for an old record, and for a damaged one.
		"shim/launchers.go", "core/container/store.go", // They find its code.
	}
	eachNode(t, func(n ast.Node, where token.Position) {
		if name, isName := n.(*ast.Ident); isName && strings.HasPrefix(name.Name, "Launcher_") &&
			!slices.ContainsFunc(allowed, func(file string) bool { return strings.HasSuffix(where.Filename, file) }) {
			t.Errorf("%s: give container.Launcher a method instead", where)
		}
	})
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
