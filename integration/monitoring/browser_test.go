//go:build monitoring

package monitoring

import (
	"bufio"
	"encoding/json"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"
)

var screenshots = flag.String("screenshots", "", "a `directory` to save the pictures of the pages in")

// browserTimeout bounds each command to the browser, and each wait for a page.
const browserTimeout = 45 * time.Second

// browser is one tab of a headless Chromium, which it drives through the DevTools protocol on a pipe. Elements are named by CSS
// selectors. Any error of a script or of the content security policy fails the test.
type browser struct {
	t        *testing.T
	commands *os.File
	replies  *os.File
	input    *bufio.Reader
	lastID   int
	session  string
}

// object is a JSON object.
type object = map[string]any

func startBrowser(t *testing.T) *browser {
	args := []string{
		"--headless", "--remote-debugging-pipe", "--user-data-dir=" + t.TempDir(), "--disable-gpu", "--hide-scrollbars",
		"--no-first-run", "--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic",
		"--disable-breakpad", "--disable-extensions", "--no-proxy-server",
		// No name is looked up and no other address is reached, whatever else the browser may want to fetch.
		"--host-resolver-rules=MAP *.test 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
	}
	if os.Geteuid() == 0 {
		args = append(args, "--no-sandbox")
	}
	theirCommands, commands, err := os.Pipe()
	must(t, err)
	replies, theirReplies, err := os.Pipe()
	must(t, err)

	cmd := exec.Command("chromium", append(args, "about:blank")...)
	cmd.ExtraFiles = []*os.File{theirCommands, theirReplies}
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	must(t, cmd.Start())
	theirCommands.Close()
	theirReplies.Close()
	t.Cleanup(func() {
		// The browser's own children would go on writing to its directory while that is removed.
		_ = syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL)
		_ = cmd.Wait()
		commands.Close()
		replies.Close()
	})

	b := &browser{t: t, commands: commands, replies: replies, input: bufio.NewReader(replies)}
	var target struct{ TargetID, SessionID string }
	b.call("Target.createTarget", object{"url": "about:blank"}, &target)
	b.call("Target.attachToTarget", object{"targetId": target.TargetID, "flatten": true}, &target)
	b.session = target.SessionID
	b.call("Runtime.enable", nil, nil)
	b.call("Log.enable", nil, nil)
	b.call("Emulation.setFocusEmulationEnabled", object{"enabled": true}, nil)
	b.emulate(desktopWidth, windowHeight, "light")
	return b
}

// call sends a command of the DevTools protocol, and decodes its result unless result is nil.
func (b *browser) call(method string, params object, result any) {
	b.t.Helper()
	must(b.t, b.try(method, params, result))
}

func (b *browser) try(method string, params object, result any) error {
	b.t.Helper()
	b.lastID++
	command, err := json.Marshal(struct {
		ID      int    `json:"id"`
		Method  string `json:"method"`
		Params  object `json:"params,omitempty"`
		Session string `json:"sessionId,omitempty"`
	}{b.lastID, method, params, b.session})
	must(b.t, err)
	_, err = b.commands.Write(append(command, 0))
	must(b.t, err)

	must(b.t, b.replies.SetReadDeadline(time.Now().Add(browserTimeout)))
	for {
		frame, err := b.input.ReadBytes(0)
		if err != nil {
			b.t.Fatalf("%s: %v", method, err)
		}
		var reply struct {
			ID                    int
			Method                string
			Params, Result, Error json.RawMessage
		}
		must(b.t, json.Unmarshal(frame[:len(frame)-1], &reply))
		violatesPolicy := reply.Method == "Log.entryAdded" && strings.Contains(string(reply.Params), "Content Security Policy")
		switch {
		case reply.Method == "Runtime.exceptionThrown" || violatesPolicy:
			b.t.Errorf("the page has an error: %s", reply.Params)
		case reply.ID != b.lastID:
		case reply.Error != nil:
			return fmt.Errorf("%s: %s", method, reply.Error)
		case result == nil:
			return nil
		default:
			return json.Unmarshal(reply.Result, result)
		}
	}
}

// eval returns the value of a JavaScript expression as text. $ is document.querySelector there, and args fill its verbs as by Sprintf.
func (b *browser) eval(format string, args ...any) string {
	b.t.Helper()
	value, err := b.tryEval(fmt.Sprintf(format, args...))
	must(b.t, err)
	return value
}

func (b *browser) tryEval(expression string) (string, error) {
	var reply struct {
		Result           struct{ Value, Description string }
		ExceptionDetails any
	}
	script := fmt.Sprintf("(async ($) => String(await (%s)))((selector) => document.querySelector(selector))", expression)
	err := b.try("Runtime.evaluate", object{"expression": script, "awaitPromise": true}, &reply)
	if err == nil && reply.ExceptionDetails != nil {
		err = fmt.Errorf("%s: %s", expression, reply.Result.Description)
	}
	return reply.Result.Value, err
}

// waitUntil polls a condition, which is written as for eval. It may throw meanwhile, as it does between two pages.
func (b *browser) waitUntil(format string, args ...any) {
	b.t.Helper()
	condition := fmt.Sprintf(format, args...)
	for deadline := time.Now().Add(browserTimeout); ; time.Sleep(25 * time.Millisecond) {
		value, err := b.tryEval("Boolean(" + condition + ")")
		if value == "true" {
			return
		}
		if time.Now().After(deadline) {
			b.t.Fatalf("never true (%v): %s\n%s", err, condition, b.eval("location + ' ' + document.body.innerText"))
		}
	}
}

// waitForText waits until the page shows some text. Any run of spaces, cells' borders and line breaks counts as one space.
func (b *browser) waitForText(text string) {
	b.t.Helper()
	b.waitUntil(`document.readyState === "complete" && document.body.innerText.replace(/\s+/g, " ").includes(%q)`, text)
}

// leavePage does something that loads another page, and waits until that has loaded.
func (b *browser) leavePage(by func()) {
	b.t.Helper()
	b.eval("window.left = true")
	by()
	b.waitUntil(`!window.left && document.readyState === "complete"`)
}

func (b *browser) open(url string) {
	b.t.Helper()
	b.leavePage(func() { b.call("Page.navigate", object{"url": url}, nil) })
}

// follow clicks the link or button with some text in the page's content, and waits for the page that it leads to.
func (b *browser) follow(text string) {
	b.t.Helper()
	b.leavePage(func() {
		b.clickOn(fmt.Sprintf(`[...document.querySelectorAll("main a, main button")].find((e) => e.innerText.trim() === %q)`, text))
	})
}

// click is for an element that leads to no other page.
func (b *browser) click(selector string) {
	b.t.Helper()
	b.clickOn(fmt.Sprintf("$(%q)", selector))
}

// clickOn uses the mouse, so it misses an element that is hidden or covered.
func (b *browser) clickOn(element string) {
	b.t.Helper()
	b.waitUntil("%s", element)
	var box struct{ X, Y, Width, Height float64 }
	found := b.eval(`(%[1]s.scrollIntoView({block: "center", inline: "center"}), JSON.stringify(%[1]s.getClientRects()[0]))`, element)
	must(b.t, json.Unmarshal([]byte(found), &box))
	for _, kind := range []string{"mousePressed", "mouseReleased"} {
		event := object{"type": kind, "x": box.X + box.Width/2, "y": box.Y + box.Height/2, "button": "left", "clickCount": 1}
		b.call("Input.dispatchMouseEvent", event, nil)
	}
}

// fill replaces the text of the form's field with that name, or chooses one of a select's values.
func (b *browser) fill(name, text string) {
	b.t.Helper()
	field := fmt.Sprintf(`$('[name=%q]:not([type=hidden])')`, name)
	if b.eval("%s.nodeName", field) == "SELECT" {
		b.eval(`(%[1]s.value = %[2]q, %[1]s.dispatchEvent(new Event("change", {bubbles: true})))`, field, text)
		return
	}
	b.eval("(%[1]s.focus(), %[1]s.select())", field)
	b.call("Input.insertText", object{"text": text}, nil)
}

// press presses "Tab", "Enter" or the key of one character.
func (b *browser) press(key string) {
	b.t.Helper()
	event := object{"type": "keyDown", "key": key, "text": key}
	switch key {
	case "Tab":
		event["text"], event["windowsVirtualKeyCode"] = "", '\t'
	case "Enter":
		event["text"], event["windowsVirtualKeyCode"] = "\r", '\r'
	}
	b.call("Input.dispatchKeyEvent", event, nil)
	b.call("Input.dispatchKeyEvent", object{"type": "keyUp", "key": key}, nil)
}

const desktopWidth, phoneWidth, windowHeight = 1280, 375, 800

func (b *browser) emulate(width, height int, scheme string) {
	b.t.Helper()
	b.call("Emulation.setDeviceMetricsOverride", object{"width": width, "height": height, "deviceScaleFactor": 1, "mobile": false}, nil)
	b.call("Emulation.setEmulatedMedia", object{"features": []object{{"name": "prefers-color-scheme", "value": scheme}}}, nil)
}

// inspect holds the page to testdata/inspect.js at both widths and in both schemes. With -screenshots it saves a picture of each.
func (b *browser) inspect(name string) {
	b.t.Helper()
	checks, err := os.ReadFile("testdata/inspect.js")
	must(b.t, err)
	for device, width := range map[string]int{"desktop": desktopWidth, "phone": phoneWidth} {
		for _, scheme := range []string{"light", "dark"} {
			b.emulate(width, windowHeight, scheme)
			if faults := b.eval("%s", checks); faults != "" {
				b.t.Errorf("%s, %s, %s: %s", name, device, scheme, faults)
			}
			if *screenshots != "" {
				b.saveScreenshot(filepath.Join(*screenshots, name+"-"+device+"-"+scheme+".png"), width, scheme)
			}
		}
	}
	b.emulate(desktopWidth, windowHeight, "light")
}

func (b *browser) saveScreenshot(path string, width int, scheme string) {
	b.t.Helper()
	var height int
	_, err := fmt.Sscan(b.eval("Math.min(document.documentElement.scrollHeight, 1600)"), &height)
	must(b.t, err)
	b.emulate(width, height, scheme)

	var picture struct{ Data []byte }
	b.call("Page.captureScreenshot", nil, &picture)
	must(b.t, os.MkdirAll(filepath.Dir(path), 0o755))
	must(b.t, os.WriteFile(path, picture.Data, 0o644))
}
