package setup

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	pb "github.com/dockshim/dockshim/proto"
)

const absent = "(no file)"

var (
	dockersKeys = map[string]string{liveRestoreKey: "true", runtimeKey: `{"path":"/p"}`}
	crictlsKeys = map[string]string{"runtime-endpoint": `"unix:///new"`, "timeout": "120"}
)

// edited is a file that setup has changed.
type edited struct {
	*testing.T
	journal *Journal
	path    string
}

func edit(t *testing.T, original string, syntax pb.EditedFile_Syntax, keys map[string]string) (edited, error) {
	e := edited{t, &Journal{dir: t.TempDir() + "/journal", record: &pb.SetupRecord{}}, t.TempDir() + "/etc/file"}
	if original != absent {
		e.must(os.Mkdir(filepath.Dir(e.path), 0o755))
		e.write(original)
	}
	return e, e.journal.edit(e.path, syntax, keys)
}

func (e edited) must(err error) {
	e.Helper()
	if err != nil {
		e.Fatal(err)
	}
}

func (e edited) write(text string) { e.must(os.WriteFile(e.path, []byte(text), 0o644)) }

func (e edited) read(suffix string) string {
	text, err := os.ReadFile(e.path + suffix)
	if err != nil {
		return absent
	}
	return string(text)
}

// undo goes by what is on the disk, as reset does.
func (e edited) undo() {
	e.Helper()
	journal, err := readJournal(e.journal.dir)
	e.must(err)
	e.must(journal.Undo(e.Context(), nil))
}

func squeezed(text string) string { return strings.Join(strings.Fields(text), "") }

func TestAnEditKeepsTheRestAndIsUndoneByteForByte(t *testing.T) {
	const ours = `"live-restore":true,"runtimes":{"dockshim":{"path":"/p"}}`
	for _, c := range []struct {
		syntax         pb.EditedFile_Syntax
		original, want string
	}{
		{pb.EditedFile_JSON, absent, "{" + ours + "}"},
		{pb.EditedFile_JSON, "", "{" + ours + "}"},
		{pb.EditedFile_JSON, "\ufeff{\r\n}\r\n", "{" + ours + "}"},
		{pb.EditedFile_JSON, `{"z": 12345678901234567890, "a.b": "<é&\u00e9>"}`, `{"z":12345678901234567890,"a.b":"<é&\u00e9>",` + ours + "}"},
		{pb.EditedFile_JSON, `{"live-restore":false,"runtimes":{"nvidia":{}},"x":1}`, `{"live-restore":true,"runtimes":{"nvidia":{},"dockshim":{"path":"/p"}},"x":1}`},
		{pb.EditedFile_YAML, absent, "runtime-endpoint:unix:///newtimeout:120"},
		{pb.EditedFile_YAML, "# Only\n# words.\n", "#Only#words.runtime-endpoint:unix:///newtimeout:120"},
		{pb.EditedFile_YAML, "# Top.\r\ndebug: true\r\n\r\nruntime-endpoint: \"/old\" # Why.\r\n", "#Top.debug:trueruntime-endpoint:unix:///new#Why.timeout:120"},
	} {
		e, err := edit(t, c.original, c.syntax, map[pb.EditedFile_Syntax]map[string]string{pb.EditedFile_JSON: dockersKeys, pb.EditedFile_YAML: crictlsKeys}[c.syntax])
		e.must(err)
		if got := squeezed(e.read("")); got != c.want || e.read(backupSuffix) != c.original {
			t.Errorf("%q became %s, with the backup %q", c.original, got, e.read(backupSuffix))
		}
		e.undo()
		if e.read("") != c.original || e.read(backupSuffix) != absent {
			t.Errorf("%q came back as %q, with the backup %q", c.original, e.read(""), e.read(backupSuffix))
		}
	}
}

func TestUndoKeepsWhatWasChangedSince(t *testing.T) {
	const original = `{"debug":true}`
	for since, want := range map[string]string{
		`{"debug":false,"live-restore":true,"runtimes":{"dockshim":{"path":"/p"},"new":{}}}`:       `{"debug":false,"runtimes":{"new":{}}}`,
		`{"debug":true,"live-restore":false,"runtimes":{"dockshim":{"path":"/p"}}}`:                `{"debug":true,"live-restore":false}`,
		`{"default-runtime":"dockshim","live-restore":true,"runtimes":{"dockshim":{"path":"/p"}}}`: `{"default-runtime":"dockshim","runtimes":{"dockshim":{"path":"/p"}}}`,
	} {
		e, err := edit(t, original, pb.EditedFile_JSON, dockersKeys)
		e.must(err)
		e.write(since)
		e.undo()
		if got := squeezed(e.read("")); got != want || e.read(backupSuffix) != original {
			t.Errorf("%s came back as %s, with the backup %s", since, got, e.read(backupSuffix))
		}
	}

	e, err := edit(t, absent, pb.EditedFile_YAML, crictlsKeys)
	e.must(err)
	e.write(e.read("") + "debug: true\n")
	e.must(e.journal.edit(e.path, pb.EditedFile_YAML, map[string]string{"timeout": "5"}))
	e.undo()
	if got := e.read(""); got != "debug: true\n" {
		t.Errorf("a file that setup made, and changed again after its owner did, came back as %q", got)
	}
}

func TestAnEditGoesThroughALink(t *testing.T) {
	e, err := edit(t, absent, pb.EditedFile_JSON, dockersKeys)
	e.must(err)
	e.must(os.Symlink(e.path, e.path+".link"))
	e.must(e.journal.edit(e.path+".link", pb.EditedFile_JSON, map[string]string{"debug": "true"}))
	if target, _ := os.Readlink(e.path + ".link"); target != e.path || !strings.Contains(e.read(""), "debug") {
		t.Errorf("the link leads to %q, and the file is %s", target, e.read(""))
	}
}

func TestAFileThatCannotBeParsedIsLeftAlone(t *testing.T) {
	for original, cause := range map[string]string{
		"{\n\"a\": 1,\n}": "line 3", "// Note.\n{}": "line 1", "{} {}": "line 1", "{": "line 1", "[]": "not a JSON object", "null": "not a JSON object",
		`{"live-restore": false, "live-restore": false}`: "twice", `{"runtimes": []}`: "runtimes", `{"runtimes": "x"}`: "runtimes",
	} {
		e, err := edit(t, original, pb.EditedFile_JSON, dockersKeys)
		if !strings.Contains(fmt.Sprint(err), cause) || e.read("") != original {
			t.Errorf("%q gives %v, and is now %q", original, err, e.read(""))
		}
	}
}

func TestACopyOfAnImageNeverBringsEviction(t *testing.T) {
	for _, c := range []struct {
		size, free uint64
		want       bool
	}{{49, 200, true}, {50, 200, false}, {40, 100, true}, {50, 100, false}} {
		if got := fits(c.size, c.free, 1000); got != c.want {
			t.Errorf("%d into %d free of 1000: %t", c.size, c.free, got)
		}
	}
}
