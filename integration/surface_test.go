package integration

import (
	"crypto/sha256"
	"flag"
	"fmt"
	"go/ast"
	"go/parser"
	"go/printer"
	"go/token"
	"io/fs"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/tailpost/tailpost/internal/consumer/store"
	"github.com/tailpost/tailpost/internal/consumer/store/deadletter"
	"github.com/tailpost/tailpost/internal/fate/await"
	"github.com/tailpost/tailpost/internal/ops/action"
	"github.com/tailpost/tailpost/internal/ops/status"
	"github.com/tailpost/tailpost/migrations"
	"github.com/tailpost/tailpost/relay"
)

var update = flag.Bool("update", false, "rewrite the golden files")

// wantGolden compares with a file whose lines may be added to, but never changed or removed.
func (e *env) wantGolden(name string, lines []string) {
	path, text := filepath.Join("testdata", name+".golden"), strings.Join(lines, "\n")+"\n"
	if *update {
		e.NoError(os.WriteFile(path, []byte(text), 0o600))
	}
	e.Equal(e.readFile(path), text, "if this only adds to the surface, run `make golden`")
}

func TestSurfaceOfTheGoAPI(t *testing.T) {
	e := bareEnv(t)
	var lines []string
	for _, pkg := range []string{"outbox", "outbox/outboxtest", "migrations", "relay", "receipt", "tailposttest", "consumerkit", "consumerkit/consumertest"} {
		paths, err := filepath.Glob("../" + pkg + "/*.go")
		e.NoError(err)
		for _, path := range slices.DeleteFunc(paths, func(path string) bool { return strings.HasSuffix(path, "_test.go") }) {
			file, err := parser.ParseFile(token.NewFileSet(), path, nil, 0)
			e.NoError(err)
			ast.FileExports(file)
			for _, declaration := range exports(file) {
				lines = append(lines, pkg+": "+declaration)
			}
		}
	}
	e.wantGolden("api", slices.Sorted(slices.Values(lines)))
}

func exports(file *ast.File) (lines []string) {
	source := func(node ast.Node) string {
		var text strings.Builder
		_ = printer.Fprint(&text, token.NewFileSet(), node)
		return strings.Join(strings.Fields(text.String()), " ")
	}
	ast.Inspect(file, func(node ast.Node) bool {
		switch n := node.(type) {
		case *ast.FuncDecl:
			if n.Body = nil; n.Recv == nil || ast.IsExported(strings.TrimPrefix(source(n.Recv.List[0].Type), "*")) {
				lines = append(lines, source(n))
			}
		case *ast.ValueSpec:
			lines = append(lines, source(n))
		case *ast.TypeSpec:
			if s, ok := n.Type.(*ast.StructType); ok {
				for _, field := range s.Fields.List {
					for _, name := range field.Names {
						lines = append(lines, "type "+n.Name.Name+" has "+name.Name+" "+source(field.Type))
					}
				}
				n.Type = ast.NewIdent("struct")
			}
			lines = append(lines, "type "+source(n))
		default:
			return true
		}
		return false
	})
	return lines
}

func TestSurfaceOfTheSchema(t *testing.T) {
	e := bareEnv(t).withNewDatabase()
	lines := column[string](e, `
		SELECT concat_ws(' ', table_name || '.' || column_name, udt_name, CASE is_nullable WHEN 'NO' THEN 'not null' END, column_default) COLLATE "C"
		FROM information_schema.columns WHERE table_schema = 'tailpost' AND table_name <> 'goose_version'
		UNION ALL
		SELECT format('%s(%s) returns %s', proname, pg_get_function_arguments(oid), pg_get_function_result(oid)) COLLATE "C"
		FROM pg_proc WHERE pronamespace = 'tailpost'::regnamespace ORDER BY 1`)
	names, err := fs.Glob(migrations.FS(), "*")
	e.NoError(err)
	for _, name := range names { // a released migration is never edited
		lines = append(lines, fmt.Sprintf("%s %x", name, sha256.Sum256([]byte(e.readFile("../migrations/"+name)))))
	}
	e.wantGolden("schema", lines)
}

func TestSurfaceInRedis(t *testing.T) {
	e := newEnv(t)
	e.set("orders", relay.StreamSettings{Shards: 2})
	e.setSourceID("SOURCE")
	e.exec(`
		INSERT INTO tailpost.outbox (created_at, event_id, stream, key, type, headers, payload) VALUES
		('2026-03-01 14:30:00.25+01', 'full', 'orders', '7', 'bad', '{"tenant": "a"}', '\x00ff'),
		('2026-03-01 14:30:00+01', 'bare', 'orders', DEFAULT, DEFAULT, DEFAULT, '')`)
	e.startRelay()
	e.untilLogged(atInfo("stream", "orders", "shards", "2"))
	e.spawn(child{Name: "pod"})
	e.untilLength("orders:dlq", 1)
	e.untilEffects(1)
	e.untilShared(2, 1)
	e.untilRows(lanesOfBillingAlone, 2)
	e.until("only lasting keys are left", func() bool { return len(e.keys("*tries*")) == 0 })

	lines := slices.Sorted(slices.Values(e.keys("*")))
	for _, key := range []string{"orders:0", "orders:1", "orders:dlq"} {
		lines = append(lines, fmt.Sprintf("%s holds %q", key, reply(e, e.redis.Do(e.ctx, "xrange", key, "-", "+"))))
	}
	for _, note := range e.redis.XInfoConsumers(e.ctx, "orders:0", "tailpost:SOURCE").Val() {
		if strings.HasPrefix(note.Name, "at:") {
			lines = append(lines, "marker "+note.Name)
		}
	}
	text := regexp.MustCompile(`\d{13}-\d+`).ReplaceAllString(strings.Join(lines, "\n"), "ENTRY")
	e.wantGolden("redis", []string{regexp.MustCompile(`[0-9a-f-]{36}`).ReplaceAllString(text, "TOKEN")})
}

func TestSurfaceOfTheMetrics(t *testing.T) {
	e := newEnv(t)
	e.wantGolden("metrics", e.allMetrics())
}

func TestSurfaceOfTheCommand(t *testing.T) {
	e := bareEnv(t)
	var lines []string
	var describe func(path ...string)
	describe = func(path ...string) {
		help := e.tailpost(append(path, "--help")...)
		if len(path) > 0 {
			help, _, _ = strings.Cut(help, "GLOBAL OPTIONS:")
		}
		name := strings.Join(append([]string{"tailpost"}, path...), " ")
		lines = append(lines, name)
		for _, option := range regexp.MustCompile(`(?m)^ +(--[\w-]+).*\[(\$\w+)\]`).FindAllStringSubmatch(help, -1) {
			lines = append(lines, name+" "+option[1]+" "+option[2])
		}
		for _, command := range regexp.MustCompile(`(?m)^   ([a-z]+)  `).FindAllStringSubmatch(help, -1) {
			if command[1] != "completion" {
				describe(append(slices.Clone(path), command[1])...)
			}
		}
	}
	describe()
	e.wantGolden("command", slices.Concat(lines, jsonFields("status", reflect.TypeFor[status.Status]()), jsonFields("trace", reflect.TypeFor[status.Trace]()),
		jsonFields("replay", reflect.TypeFor[action.Replay]()), jsonFields("dlq", reflect.TypeFor[deadletter.Letter]()),
		jsonFields("parked", reflect.TypeFor[store.Waiter]()), jsonFields("dlq summary", reflect.TypeFor[deadletter.Cause]()),
		jsonFields("events", reflect.TypeFor[status.Events]()), jsonFields("erase", reflect.TypeFor[action.Erasure]()), jsonFields("drop", reflect.TypeFor[action.Drop]()),
		jsonFields("wait", reflect.TypeFor[await.Result]())))
}

func jsonFields(path string, t reflect.Type) (lines []string) {
	switch {
	case t.Kind() == reflect.Pointer:
		return jsonFields(path, t.Elem())
	case t.Kind() == reflect.Slice:
		return jsonFields(path+"[]", t.Elem())
	case t.Kind() != reflect.Struct || t.Name() == "Time":
		return []string{"json " + path + " " + strings.Replace(t.Kind().String(), "struct", "time", 1)}
	}
	for _, field := range reflect.VisibleFields(t) {
		if name, _, _ := strings.Cut(field.Tag.Get("json"), ","); name != "" && name != "-" {
			lines = append(lines, jsonFields(path+"."+name, field.Type)...)
		}
	}
	return lines
}

func TestOutboxLinksNoMoreThanItNeeds(t *testing.T) {
	e := bareEnv(t)
	linked := e.succeed(e.command("go", "list", "-buildvcs=false", "-deps", "../outbox"))
	e.Contains(linked, "jackc/pgx")
	e.NotRegexp(`redis|goose|testcontainers|prometheus`, linked)
}
