package demo

import "github.com/hark-go/hark/listener"

// StopAfter stops a container once it has settled n records. A service would
// run until its context ends instead.
func StopAfter(n int) listener.Option {
	return listener.Options(listener.SettledEvents(), listener.OnEvent(func(e listener.Event) {
		if e.Kind == listener.Settled {
			if n -= e.Count; n == 0 {
				e.Container.Stop()
			}
		}
	}))
}
