package proto

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"

	"github.com/dockshim/dockshim/internal/agent/control"
)

// schema gives one line to each thing that a stored record, a client or a running monitor depends on.
func schema() (lines []string) {
	describe := func(file protoreflect.FileDescriptor) bool {
		lines = append(lines, describeTypes(file)...)
		for i := range file.Services().Len() {
			methods := file.Services().Get(i).Methods()
			for j := range methods.Len() {
				m := methods.Get(j)
				lines = append(lines, fmt.Sprintln(m.FullName(), m.Input().FullName(), m.Output().FullName()))
			}
		}
		return true
	}
	protoregistry.GlobalFiles.RangeFilesByPackage("dockshim.v1", describe)
	describe(control.File_dockshim_monitor_control_proto)
	return lines
}

func describeTypes(scope interface {
	Messages() protoreflect.MessageDescriptors
	Enums() protoreflect.EnumDescriptors
},
) (lines []string) {
	for i := range scope.Enums().Len() {
		values := scope.Enums().Get(i).Values()
		for j := range values.Len() {
			lines = append(lines, fmt.Sprintln(values.Get(j).FullName(), values.Get(j).Number()))
		}
	}
	for i := range scope.Messages().Len() {
		message := scope.Messages().Get(i)
		for j := range message.Fields().Len() {
			field := message.Fields().Get(j)
			kind := field.Kind().String()
			if field.Message() != nil {
				kind = string(field.Message().FullName())
			}
			lines = append(lines, fmt.Sprintln(field.FullName(), field.Number(), field.Cardinality(), kind))
		}
		lines = append(lines, describeTypes(message)...)
	}
	return lines
}

func TestReleasedSchemaOnlyGrows(t *testing.T) {
	const list = "testdata/released.txt"
	text, err := os.ReadFile(list)
	if err != nil {
		t.Fatal(err)
	}
	released, now := slices.Collect(strings.Lines(string(text))), schema()
	for _, line := range released {
		if !slices.Contains(now, line) {
			t.Errorf("this was released, and must stay as it is: %s", line)
		}
	}
	if added := slices.DeleteFunc(now, func(line string) bool { return slices.Contains(released, line) }); len(added) > 0 {
		slices.Sort(added)
		t.Errorf("add these lines to %s:\n%s", list, strings.Join(added, ""))
	}
}

func TestAContainerThatAReleaseCalledHookedIsWrapped(t *testing.T) {
	for stored, want := range map[string]Launcher{"": Launcher_PLAIN, "\x68\x01": Launcher_WRAPPED} { // Field 13, as true.
		c := &Container{}
		if err := proto.Unmarshal([]byte(stored), c); err != nil || c.GetLauncher() != want {
			t.Errorf("%q: got %v, %v", stored, c, err)
		}
	}
}
