//go:build linux && (amd64 || arm64)

package holder

import (
	"debug/elf"
	"encoding/binary"
	"errors"
	"os"
	"path/filepath"
	"runtime"
	"unsafe"

	"golang.org/x/sys/unix"
)

const (
	// sleeperName is what a pod that shares its PID namespace expects of process 1.
	sleeperName = "pause"
	// codeSize is more than the sleeper's code takes on any machine.
	codeSize    = 128
	loadAddress = 0x400000
)

// sleeperCode returns the instructions in this machine's assembly file. They wait for SIGTERM or SIGINT, and exit.
func sleeperCode() *[codeSize]byte

// machine returns this machine's names in an ELF file and in a seccomp filter.
func machine() (elf.Machine, uint32) {
	if runtime.GOARCH == "arm64" {
		return elf.EM_AARCH64, unix.AUDIT_ARCH_AARCH64
	}
	return elf.EM_X86_64, unix.AUDIT_ARCH_X86_64
}

// Sleeper returns a program that needs nothing beside it, and only waits to be ended.
// It is the smallest executable: one segment that holds the whole file, and a stack that can't be run.
func Sleeper() ([]byte, error) {
	var file struct {
		Header      elf.Header64
		Text, Stack elf.Prog64
		Code        [codeSize]byte
	}
	size := uint64(binary.Size(file))
	kind, _ := machine()
	file.Header = elf.Header64{
		Ident: [elf.EI_NIDENT]byte{0x7f, 'E', 'L', 'F', byte(elf.ELFCLASS64), byte(elf.ELFDATA2LSB), byte(elf.EV_CURRENT)},
		Type:  uint16(elf.ET_EXEC), Machine: uint16(kind), Version: uint32(elf.EV_CURRENT),
		Entry: loadAddress + size - codeSize, Ehsize: uint16(binary.Size(file.Header)),
		Phoff: uint64(binary.Size(file.Header)), Phentsize: uint16(binary.Size(file.Text)), Phnum: 2,
	}
	file.Text = elf.Prog64{Type: uint32(elf.PT_LOAD), Flags: uint32(elf.PF_R | elf.PF_X), Vaddr: loadAddress, Filesz: size, Memsz: size}
	file.Stack = elf.Prog64{Type: uint32(elf.PT_GNU_STACK), Flags: uint32(elf.PF_R | elf.PF_W)}
	file.Code = *sleeperCode()
	return binary.Append(nil, binary.LittleEndian, file)
}

// writeSleeper puts the sleeper on a read-only file system of its own, and returns that one's root.
func writeSleeper() (dir int, err error) {
	file, err := Sleeper()
	if err != nil {
		return 0, err
	} else if err := unix.Mount("sleeper", mountPoint, "tmpfs", 0, "mode=111"); err != nil {
		return 0, err
	}
	// The process of a program that its user can't read is closed to other processes of that user.
	path := filepath.Join(mountPoint, sleeperName)
	if err := errors.Join(os.WriteFile(path, file, 0o600), os.Chmod(path, 0o111)); err != nil {
		return 0, err
	} else if err := unix.Mount("", mountPoint, "", unix.MS_REMOUNT|unix.MS_RDONLY|unix.MS_NOSUID|unix.MS_NODEV, ""); err != nil {
		return 0, err
	}
	return unix.Open(mountPoint, unix.O_PATH|unix.O_CLOEXEC, 0)
}

// becomeSleeper returns only if it fails.
func becomeSleeper(dir int) error {
	// The mask outlasts the exec.
	if err := unix.PthreadSigmask(unix.SIG_SETMASK, &unix.Sigset_t{Val: [16]uint64{^uint64(0)}}, nil); err != nil {
		return err
	}
	// It may write only so that a failed exec can be reported. The sleeper has nothing to write to.
	filter := allowOnly(unix.SYS_EXECVEAT, unix.SYS_RT_SIGACTION, unix.SYS_RT_SIGTIMEDWAIT, unix.SYS_EXIT_GROUP, unix.SYS_WRITE)
	program := &unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}
	title := []byte("/" + sleeperName + "\x00")
	argv, env := []*byte{&title[0], nil}, []*byte{nil}

	// No Go code may run between these two calls, as it could need another system call.
	_, _, errno := unix.RawSyscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, 0, uintptr(unsafe.Pointer(program)))
	if errno == 0 {
		_, _, errno = unix.RawSyscall6(unix.SYS_EXECVEAT, uintptr(dir), uintptr(unsafe.Pointer(&title[1])),
			uintptr(unsafe.Pointer(&argv[0])), uintptr(unsafe.Pointer(&env[0])), 0, 0)
	}
	return errno
}

// allowOnly returns a seccomp filter that kills the process at any other system call.
func allowOnly(calls ...uint32) []unix.SockFilter {
	const (
		load, ifEqual, answer    = unix.BPF_LD | unix.BPF_W | unix.BPF_ABS, unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K, unix.BPF_RET | unix.BPF_K
		numberOffset, archOffset = 0, 4
	)
	_, arch := machine()
	filter := []unix.SockFilter{
		{Code: load, K: archOffset},
		{Code: ifEqual, K: arch, Jf: uint8(len(calls) + 1)},
		{Code: load, K: numberOffset},
	}
	for i, call := range calls {
		filter = append(filter, unix.SockFilter{Code: ifEqual, K: call, Jt: uint8(len(calls) - i)})
	}
	return append(filter, unix.SockFilter{Code: answer, K: unix.SECCOMP_RET_KILL_PROCESS}, unix.SockFilter{Code: answer, K: unix.SECCOMP_RET_ALLOW})
}
