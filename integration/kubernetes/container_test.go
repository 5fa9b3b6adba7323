//go:build kubernetes

package kubernetes

import (
	"encoding/base64"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/tidwall/gjson"
)

// This file stands in for the container runtime. A pod's root directory has what the image has, and belongs to root, so that the
// process can write only to its volumes.

const binaryInImage = "/usr/bin/klamm"

var (
	variableReference = regexp.MustCompile(`\$\(\w+\)`)
	labelReference    = regexp.MustCompile(`^metadata\.labels\['(.*)'\]$`)
)

func (p *pod) createRoot() {
	for _, dir := range []string{"usr/bin", "etc", "proc"} {
		noError(os.MkdirAll(filepath.Join(p.root, dir), 0o755))
	}
	noError(os.Link(p.kubelet.binary, filepath.Join(p.root, binaryInImage)))
	run("mount", "-t", "proc", "proc", filepath.Join(p.root, "proc"))
	resolver := fmt.Sprintf("nameserver %s\nsearch %s.svc.cluster.local svc.cluster.local cluster.local\noptions ndots:5\n",
		gateway, p.namespace)
	noError(os.WriteFile(filepath.Join(p.root, "etc/resolv.conf"), []byte(resolver), 0o644))
}

func (p *pod) mountVolumes() error {
	for _, mount := range p.container.Get("volumeMounts").Array() {
		dir := filepath.Join(p.root, mount.Get("mountPath").Str)
		noError(os.MkdirAll(dir, 0o755))
		claim := p.volume(mount).Get("persistentVolumeClaim.claimName")
		if !claim.Exists() {
			continue
		}
		volume := p.kubelet.cluster.get(corePath(p.namespace, "persistentvolumeclaims", claim.Str)).Get("spec.volumeName")
		if !volume.Exists() {
			return fmt.Errorf("the claim %s is not bound", claim)
		}
		run("mount", "--bind", volumeDir(volume.Str), dir)
		noError(os.Chown(dir, 0, p.fsGroup()))
		noError(os.Chmod(dir, os.ModeSetgid|0o775))
	}
	return p.projectFiles()
}

func (p *pod) volume(mount gjson.Result) gjson.Result {
	return p.manifest.Get(`spec.volumes.#(name=="` + mount.Get("name").Str + `")`)
}

func (p *pod) fsGroup() int { return int(p.manifest.Get("spec.securityContext.fsGroup").Int()) }

// projectFiles writes the files of the pod's ConfigMaps and secrets. A kubelet repeats that every minute, and a test when it needs to.
func (p *pod) projectFiles() error {
	for _, mount := range p.container.Get("volumeMounts").Array() {
		source, resource, nameField := p.volume(mount).Get("configMap"), "configmaps", "name"
		if !source.Exists() {
			source, resource, nameField = p.volume(mount).Get("secret"), "secrets", "secretName"
		}
		if !source.Exists() {
			continue
		}
		files, err := p.readData(resource, source.Get(nameField).Str)
		if err != nil {
			return err
		}

		for key, content := range files {
			name := key
			if source.Get("items").Exists() {
				name = source.Get(`items.#(key=="` + key + `").path`).Str
			}
			if name != "" {
				path := filepath.Join(p.root, mount.Get("mountPath").Str, name)
				noError(os.WriteFile(path+".new", []byte(content), os.FileMode(source.Get("defaultMode").Int())))
				noError(os.Chown(path+".new", 0, p.fsGroup()))
				noError(os.Rename(path+".new", path))
			}
		}
	}
	return nil
}

func (p *pod) readData(resource, name string) (map[string]string, error) {
	found := p.kubelet.cluster.get(corePath(p.namespace, resource, name))
	if !found.Exists() {
		return nil, fmt.Errorf("%s/%s does not exist", resource, name)
	}
	return dataOf(found), nil
}

// dataOf returns what a ConfigMap or a secret holds.
func dataOf(manifest gjson.Result) map[string]string {
	data := map[string]string{}
	for key, value := range manifest.Get("data").Map() {
		data[key] = value.Str
		if manifest.Get("kind").Str == "Secret" {
			data[key] = string(must(base64.StdEncoding.DecodeString(value.Str)))
		}
	}
	return data
}

// command returns klamm as it runs in the container. With nil, it has the container's own arguments.
func (p *pod) command(args []string) (*exec.Cmd, error) {
	env, err := p.environment()
	if err != nil {
		return nil, err
	}
	if args == nil {
		for _, arg := range p.container.Get("args").Array() {
			args = append(args, expand(arg.Str, env))
		}
	}

	user := p.manifest.Get("spec.securityContext")
	cmd := exec.Command("nsenter", "--net=/run/netns/"+p.netns, "--root="+p.root, "--wd="+p.root,
		"--setuid="+user.Get("runAsUser").String(), "--setgid="+user.Get("runAsGroup").String(), binaryInImage)
	cmd.Args = append(cmd.Args, args...)
	for name, value := range env {
		cmd.Env = append(cmd.Env, name+"="+value)
	}
	return cmd, nil
}

func (p *pod) environment() (map[string]string, error) {
	env := map[string]string{"KLAMM_IN_IMAGE": "true", "HOME": "/"}
	for _, variable := range p.container.Get("env").Array() {
		name, secret := variable.Get("name").Str, variable.Get("valueFrom.secretKeyRef")
		label := labelReference.FindStringSubmatch(variable.Get("valueFrom.fieldRef.fieldPath").Str)
		switch {
		case secret.Exists():
			data, err := p.readData("secrets", secret.Get("name").Str)
			if err != nil {
				return nil, err
			}
			value, found := data[secret.Get("key").Str]
			if !found {
				return nil, fmt.Errorf("there is no key %s", secret)
			}
			env[name] = value
		case label != nil:
			env[name] = p.manifest.Get("metadata.labels").Map()[label[1]].Str
		case variable.Get("valueFrom").Exists():
			return nil, fmt.Errorf("the test cannot provide %s", variable)
		default:
			env[name] = expand(variable.Get("value").Str, env)
		}
	}
	return env, nil
}

// expand replaces each $(NAME) of a variable that is set, as Kubernetes does.
func expand(text string, env map[string]string) string {
	return variableReference.ReplaceAllStringFunc(text, func(reference string) string {
		if value, set := env[strings.Trim(reference, "$()")]; set {
			return value
		}
		return reference
	})
}
