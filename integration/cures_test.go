package integration

import (
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// untriedCures says of each cure why no test can follow it.
var untriedCures = map[string]string{
	"cure.UpgradeRedis": "the tests have no Redis that is too old",
	"wire.HoldUnread":   "it asks nothing of the operator",
}

// TestEveryCureIsTried reads the code. It requires that each cure comes from package cure, and that some test follows
// each function of that package, and the relay's words for each kind of hold.
func TestEveryCureIsTried(t *testing.T) {
	t.Parallel()
	for _, function := range functionsIn(t, "../internal/ops/status/*.go") {
		if strings.HasPrefix(function.Name.Name, "Test") {
			continue
		}
		for _, given := range curesGivenBy(function) {
			isFromPackage := strings.HasPrefix(given, "cure.") || strings.HasPrefix(given, "cureFor")
			assert.True(t, isFromPackage, "%s gives a cure that is not from package cure: %s", function.Name, given)
		}
	}

	var tried []string
	for _, function := range functionsIn(t, "*_test.go") {
		tried = append(tried, curesFollowedBy(function)...)
	}
	cures := holdKinds(t)
	for _, function := range functionsIn(t, "../internal/ops/status/cure/*.go") {
		if function.Name.IsExported() && function.Recv == nil {
			cures = append(cures, "cure."+function.Name.Name)
		}
	}
	require.Contains(t, cures, "cure.Resume")
	require.Contains(t, cures, "wire.HoldFull")
	for _, name := range cures {
		isSettled := slices.Contains(tried, name) || untriedCures[name] != ""
		assert.True(t, isSettled, "no test follows %s: pass it to untilCure", name)
	}
}

func parseFiles(t *testing.T, pattern string) []*ast.File {
	paths, err := filepath.Glob(pattern)
	require.NoError(t, err)
	var files []*ast.File
	for _, path := range paths {
		file, err := parser.ParseFile(token.NewFileSet(), path, nil, parser.SkipObjectResolution)
		require.NoError(t, err)
		files = append(files, file)
	}
	return files
}

func functionsIn(t *testing.T, pattern string) []*ast.FuncDecl {
	var functions []*ast.FuncDecl
	for _, file := range parseFiles(t, pattern) {
		functions = slices.Concat(functions, nodesIn[*ast.FuncDecl](file))
	}
	return functions
}

func nodesIn[T ast.Node](root ast.Node) []T {
	var found []T
	for node := range ast.Preorder(root) {
		if wanted, isWanted := node.(T); isWanted {
			found = append(found, wanted)
		}
	}
	return found
}

// curesGivenBy returns the code of each value that becomes a finding's Cure.
func curesGivenBy(function *ast.FuncDecl) []string {
	var given []string
	for _, field := range nodesIn[*ast.KeyValueExpr](function) {
		if types.ExprString(field.Key) == "Cure" {
			given = append(given, types.ExprString(field.Value))
		}
	}
	for _, assignment := range nodesIn[*ast.AssignStmt](function) {
		if strings.HasSuffix(types.ExprString(assignment.Lhs[0]), ".Cure") {
			given = append(given, types.ExprString(assignment.Rhs[0]))
		}
	}
	if strings.HasPrefix(function.Name.Name, "cureFor") {
		for _, statement := range nodesIn[*ast.ReturnStmt](function) {
			given = append(given, types.ExprString(statement.Results[0]))
		}
	}
	return given
}

// curesFollowedBy returns the names, such as cure.Resume, in what a test passes to the harness's functions for cures.
func curesFollowedBy(test *ast.FuncDecl) []string {
	var names []string
	for _, call := range nodesIn[*ast.CallExpr](test) {
		callee := types.ExprString(call.Fun)
		if !strings.HasSuffix(callee, ".untilCure") && !strings.HasSuffix(callee, ".tryEachCure") {
			continue
		}
		for _, name := range nodesIn[*ast.SelectorExpr](call) {
			names = append(names, types.ExprString(name))
		}
	}
	return names
}

func holdKinds(t *testing.T) []string {
	var names []string
	for _, file := range parseFiles(t, "../internal/wire/*.go") {
		for _, constant := range nodesIn[*ast.ValueSpec](file) {
			if constant.Type != nil && types.ExprString(constant.Type) == "HoldKind" {
				names = append(names, "wire."+constant.Names[0].Name)
			}
		}
	}
	return names
}
