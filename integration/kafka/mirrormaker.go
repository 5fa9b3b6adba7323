package kafka

import (
	"context"
	_ "embed"
	"path/filepath"
)

//go:embed mirrormaker.xml
var mirrorMakerPOM []byte

// InstallMirrorMaker is Install for MirrorMaker 2.
func InstallMirrorMaker(ctx context.Context) (*Distribution, error) {
	home, err := JavaHome()
	if err != nil {
		return nil, err
	}
	jars, err := Resolve(ctx, "mirrormaker", mirrorMakerPOM)
	if err != nil {
		return nil, err
	}
	return &Distribution{Java: filepath.Join(home, "bin", "java"), ClassPath: filepath.Join(jars, "*")}, nil
}
