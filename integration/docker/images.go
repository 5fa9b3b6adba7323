package docker

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

const (
	goImage      = "klamm-test-go"
	busyBoxImage = "klamm-test-busybox"
	// busyBox is the program of Debian's busybox-static.
	busyBox = "/bin/busybox"
)

// StandIns makes stand-ins for the Dockerfile's base images in the tests' own engine, and returns the flags that make a build use
// them. The stand-in for the golang image holds goFiles, each at the path that it has here, and has the variables in goEnv.
func (e *Engine) StandIns(goFiles, goEnv []string) (buildFlags []string, err error) {
	if err := e.importBusyBox(); err != nil {
		return nil, fmt.Errorf("make an image of busybox-static, which integration/compose/install.sh installs: %w", err)
	}

	// The Dockerfile makes directories with install, which needs its libraries. It also copies the system's authorities.
	libraries, err := e.Run("ldd", "/usr/bin/install")
	if err != nil {
		return nil, err
	}
	files := slices.Concat(goFiles, regexp.MustCompile(`/\S+`).FindAllString(libraries, -1))
	files = append(files, "/usr/bin/install", "/etc/ssl/certs/ca-certificates.crt")
	if err := os.WriteFile(e.path("list"), []byte(strings.Join(files, "\n")), 0o600); err != nil {
		return nil, err
	}
	err = e.importFiles(goImage, goEnv, "--dereference", "--exclude=testdata", "--exclude=*_test.go", "--files-from", e.path("list"))
	return []string{"--build-arg", "GO_IMAGE=" + goImage, "--build-arg", "BUSYBOX_IMAGE=" + busyBoxImage}, err
}

// StandInWith makes an image of BusyBox with one more static program in /bin. StandIns must have been called.
func (e *Engine) StandInWith(image, program string) error {
	return e.importFiles(image, nil, "--directory", e.path("busybox"), ".",
		"--dereference", "--directory", filepath.Dir(program), "--transform", "s|^[^.]|bin/&|S", filepath.Base(program))
}

// importBusyBox lays the image out as the official one is, with every command in /bin.
func (e *Engine) importBusyBox() error {
	root := e.path("busybox")
	for _, dir := range []string{"bin", "etc", "usr/sbin"} {
		if err := os.MkdirAll(filepath.Join(root, dir), 0o750); err != nil {
			return err
		}
	}
	program := filepath.Join(root, busyBox)
	for _, command := range [][]string{
		{"cp", busyBox, program}, {program, "--install", filepath.Dir(program)}, {"chmod", "-R", "755", root},
		{"install", "-d", "-m", "1777", filepath.Join(root, "tmp")},
	} {
		if _, err := e.Run(command...); err != nil {
			return err
		}
	}
	return e.importFiles(busyBoxImage, nil, "--directory", root, ".")
}

// importFiles makes an image of the files that the arguments for tar select.
func (e *Engine) importFiles(image string, env []string, tarArgs ...string) error {
	archive := e.path(filepath.Base(image) + ".tar")
	if _, err := e.Run(append([]string{"tar", "--create", "--force-local", "--file", archive}, tarArgs...)...); err != nil {
		return err
	}
	command := []string{"docker", "import"}
	for _, variable := range env {
		command = append(command, "--change", "ENV "+variable)
	}
	_, err := e.Run(append(command, archive, image)...)
	return err
}
