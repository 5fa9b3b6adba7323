package lint

import (
	"go/ast"
	"go/parser"
	"go/token"
	"io/fs"
	"os"
	"path"
	"strings"
	"testing"
)

// sourceFile is a parsed Go file of the repository, whatever its build tags.
type sourceFile struct {
	*ast.File
	positions *token.FileSet
	dir       string // relative to the repository's root
	isTest    bool
}

func parseRepository(t *testing.T) []sourceFile {
	root, positions := os.DirFS("../.."), token.NewFileSet()
	var files []sourceFile
	for _, top := range []string{"broker", "cmd", "integration", "internal", "protocol", "raftmeta", "storage"} {
		err := fs.WalkDir(root, top, func(name string, _ fs.DirEntry, err error) error {
			if err != nil || path.Ext(name) != ".go" {
				return err
			}
			text, err := fs.ReadFile(root, name)
			if err != nil {
				return err
			}
			file, err := parser.ParseFile(positions, name, text, parser.ParseComments|parser.SkipObjectResolution)
			files = append(files, sourceFile{file, positions, path.Dir(name), strings.HasSuffix(name, "_test.go")})
			return err
		})
		if err != nil {
			t.Fatal(err)
		}
	}
	return files
}

// A declaration such as `if err := f(); err != nil` ends with its statement. An assignment there outlives it, and is easy to miss.
func TestNoConditionHidesAnAssignment(t *testing.T) {
	for _, file := range parseRepository(t) {
		ast.Inspect(file.File, func(node ast.Node) bool {
			var init ast.Stmt
			switch node := node.(type) {
			case *ast.IfStmt:
				init = node.Init
			case *ast.SwitchStmt:
				init = node.Init
			}
			assignment, _ := init.(*ast.AssignStmt)
			declares := assignment != nil && assignment.Tok == token.DEFINE
			if init != nil && !declares {
				t.Errorf("%s: give this statement a line of its own", file.positions.Position(init.Pos()))
			}
			return true
		})
	}
}

func TestEveryPackageHasAComment(t *testing.T) {
	documented := map[string]bool{}
	for _, file := range parseRepository(t) {
		if !file.isTest {
			documented[file.dir] = documented[file.dir] || file.Doc != nil
		}
	}
	for dir, ok := range documented {
		if !ok {
			t.Errorf("%s has no package comment", dir)
		}
	}
}
