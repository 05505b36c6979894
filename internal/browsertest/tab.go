package browsertest

import (
	"encoding/json"
	"fmt"
	"testing"
	"time"

	"github.com/hark-go/hark/internal/kafkatest"
)

const pollInterval = 100 * time.Millisecond

// Tab is one page, in a window of its own. Its methods fail the test, so call them from the test's goroutine.
type Tab struct {
	t         *testing.T
	browser   *Browser
	sessionID string
}

// OpenTab loads url in a tab that is closed when the test ends. The test fails if a
// page throws an exception or violates its content security policy.
func (b *Browser) OpenTab(t *testing.T, url string) *Tab {
	t.Helper()
	var target struct{ TargetID string }
	requireNoError(t, b.sendCommand("", "Target.createTarget", Params{"url": "about:blank", "newWindow": true, "width": 1280, "height": 800}, &target))
	var session struct{ SessionID string }
	requireNoError(t, b.sendCommand("", "Target.attachToTarget", Params{"targetId": target.TargetID, "flatten": true}, &session))
	t.Cleanup(func() {
		if err := b.sendCommand("", "Target.closeTarget", Params{"targetId": target.TargetID}, nil); err != nil {
			t.Error(err)
		}
		b.mu.Lock()
		defer b.mu.Unlock()
		for _, problem := range b.problems[session.SessionID] {
			t.Errorf("the page reported %s", problem)
		}
	})
	tab := &Tab{t, b, session.SessionID}
	tab.SendCommand("Log.enable", Params{}, nil)
	tab.SendCommand("Runtime.enable", Params{}, nil)
	tab.SendCommand("Emulation.setFocusEmulationEnabled", Params{"enabled": true}, nil)
	tab.Navigate(url)
	return tab
}

// SendCommand sends a DevTools command, and decodes its result into result unless that is nil.
func (tab *Tab) SendCommand(method string, params Params, result any) {
	tab.t.Helper()
	requireNoError(tab.t, tab.browser.sendCommand(tab.sessionID, method, params, result))
}

// evaluate returns the value of a JavaScript expression as JSON. It fails during a navigation.
func (tab *Tab) evaluate(expression string) (string, error) {
	var evaluated struct {
		Result           struct{ Value json.RawMessage }
		ExceptionDetails json.RawMessage
	}
	err := tab.browser.sendCommand(tab.sessionID, "Runtime.evaluate", Params{"expression": expression, "returnByValue": true}, &evaluated)
	if evaluated.ExceptionDetails != nil {
		err = fmt.Errorf("%s", evaluated.ExceptionDetails)
	}
	return string(evaluated.Result.Value), err
}

// WaitUntil evaluates a JavaScript expression until it is truthy in a loaded page.
func (tab *Tab) WaitUntil(expression string) {
	tab.t.Helper()
	for deadline := time.Now().Add(kafkatest.WaitTimeout); ; time.Sleep(pollInterval) {
		value, err := tab.evaluate(`document.readyState === "complete" && !window.isLeaving && Boolean(` + expression + `)`)
		if value == "true" {
			return
		}
		if time.Now().After(deadline) {
			text, _ := tab.evaluate(`location.href + "\n" + document.body.innerText`)
			tab.t.Fatalf("timed out waiting for %s (error: %v) in %s", expression, err, text)
		}
	}
}

// WaitForText waits until the page shows each of texts. Any white space matches one space.
func (tab *Tab) WaitForText(texts ...string) {
	tab.t.Helper()
	for _, text := range texts {
		tab.WaitUntil(fmt.Sprintf(`document.body.innerText.replace(/\s+/g, " ").includes(%q)`, text))
	}
}

// Navigate loads url.
func (tab *Tab) Navigate(url string) {
	tab.t.Helper()
	tab.WaitUntil(`window.isLeaving = true`)
	tab.SendCommand("Page.navigate", Params{"url": url}, nil)
	tab.WaitUntil(`true`)
}

// Click follows the first link or button whose text starts with text, once there is one, and waits for the next page.
func (tab *Tab) Click(text string) {
	tab.t.Helper()
	tab.WaitUntil(fmt.Sprintf(`[...document.querySelectorAll("a, button")].filter(e => e.innerText.startsWith(%q)).some(e => (e.click(), window.isLeaving = true))`, text))
	tab.WaitUntil(`true`)
}

// Type replaces the text of the visible input called name.
func (tab *Tab) Type(name, text string) {
	tab.t.Helper()
	tab.WaitUntil(fmt.Sprintf(`[...document.getElementsByName(%q)].filter(e => e.type !== "hidden").some(e => (e.focus(), e.select(), true))`, name))
	tab.SendCommand("Input.insertText", Params{"text": text}, nil)
}

// Key is a key of the keyboard.
type Key struct {
	name, text string
	code       int
}

// The keys that PressKey accepts.
var (
	TabKey   = Key{"Tab", "", 9}
	EnterKey = Key{"Enter", "\r", 13}
)

// PressKey presses and releases key.
func (tab *Tab) PressKey(key Key) {
	tab.t.Helper()
	tab.SendCommand("Input.dispatchKeyEvent", Params{"type": "keyDown", "key": key.name, "text": key.text, "windowsVirtualKeyCode": key.code}, nil)
	tab.SendCommand("Input.dispatchKeyEvent", Params{"type": "keyUp", "key": key.name, "windowsVirtualKeyCode": key.code}, nil)
}

// Emulate sets the viewport in CSS pixels, and the preferred colour scheme: "light" or "dark".
func (tab *Tab) Emulate(width, height int, colorScheme string) {
	tab.t.Helper()
	tab.SendCommand("Emulation.setDeviceMetricsOverride", Params{"width": width, "height": height, "deviceScaleFactor": 1, "mobile": false}, nil)
	tab.SendCommand("Emulation.setEmulatedMedia", Params{"features": []Params{{"name": "prefers-color-scheme", "value": colorScheme}}}, nil)
}
