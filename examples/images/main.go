// Images makes thumbnails with a handler that accepts a record by returning nil.
//
//	go run ./examples/images [-brokers localhost:9092]
package main

import (
	"bytes"
	"context"
	"fmt"
	"image"
	"image/color"
	"image/png"
	"io"

	"github.com/hark-go/hark/ack"
	"github.com/hark-go/hark/examples/demo"
	"github.com/hark-go/hark/factory"
	"github.com/hark-go/hark/listener"
	"github.com/hark-go/hark/share"
)

const thumbnailWidth = 32

// Image is the value of a record, as JSON.
type Image struct {
	Name string `json:"name"`
	PNG  []byte `json:"png"`
}

// newResizeHandler returns the handler. It passes each thumbnail to store.
func newResizeHandler(store func(name string, thumbnail image.Image)) listener.Func[Image] {
	return func(_ context.Context, r *listener.Record[Image]) error {
		full, err := png.Decode(bytes.NewReader(r.Value.PNG))
		if err != nil {
			return ack.Permanent(fmt.Errorf("%s: %w", r.Value.Name, err)) // a retry cannot succeed
		}
		store(r.Value.Name, makeThumbnail(full))
		return nil
	}
}

func makeThumbnail(full image.Image) image.Image {
	size := full.Bounds().Size()
	small := image.NewRGBA(image.Rect(0, 0, thumbnailWidth, max(1, size.Y*thumbnailWidth/size.X)))
	for y := range small.Rect.Dy() {
		for x := range thumbnailWidth {
			small.Set(x, y, full.At(x*size.X/thumbnailWidth, y*size.X/thumbnailWidth))
		}
	}
	return small
}

func main() { demo.Main(run) }

func run(ctx context.Context, cluster *demo.Cluster, out io.Writer) error {
	topic, err := cluster.CreateTopic(ctx, "images", 2)
	if err != nil {
		return err
	}
	images := []Image{newGradient("wide.png", 640, 160), newGradient("square.png", 300, 300), newGradient("tall.png", 200, 400), {"broken.png", []byte("GIF89a, really")}}
	if err := demo.ProduceJSON(ctx, cluster, topic, images...); err != nil {
		return err
	}

	results := make(chan string, len(images))
	settled := 0
	c, err := factory.NewShare(factory.Config{Brokers: cluster.Brokers}).Container(
		share.Config{Group: cluster.UniqueName("thumbnails"), Topics: []string{topic}},
		newResizeHandler(func(name string, thumbnail image.Image) {
			results <- fmt.Sprintf("%s is now %v", name, thumbnail.Bounds().Size())
		}),
		listener.Concurrency(4),
		// A service would run until its context ends. This one stops when it is done.
		listener.SettledEvents(), listener.OnEvent(func(e listener.Event) {
			if e.Kind == listener.Settled {
				if settled++; settled == len(images) {
					e.Container.Stop()
				}
			}
		}))
	if err != nil {
		return err
	}
	if err := c.Run(ctx); err != nil {
		return err
	}
	for len(results) > 0 {
		fmt.Fprintln(out, <-results)
	}
	fmt.Fprintln(out, "dead letters:", c.Status().Totals.DeadLetters)
	return nil
}

func newGradient(name string, width, height int) Image {
	gradient := image.NewGray(image.Rect(0, 0, width, height))
	for y := range height {
		for x := range width {
			gradient.SetGray(x, y, color.Gray{Y: uint8(x + y)})
		}
	}
	var encoded bytes.Buffer
	_ = png.Encode(&encoded, gradient) // writing to memory cannot fail
	return Image{name, encoded.Bytes()}
}
