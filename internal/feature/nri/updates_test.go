package nri

import (
	"context"
	"errors"
	"slices"
	"sync"
	"testing"
)

func TestTurnsRunInTheOrderThatTheyWereTaken(t *testing.T) {
	var all turns
	var taken []turn
	for range 20 {
		taken = append(taken, all.take("app"))
	}
	other := all.take("other")
	release, err := other(t.Context())
	if err != nil {
		t.Fatalf("another container's turn: %v", err)
	}
	release()
	givenUp, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := taken[5](givenUp); !errors.Is(err, context.Canceled) {
		t.Fatalf("a turn that was given up returned %v", err)
	}

	var order []int
	var users sync.WaitGroup
	for i, use := range slices.Backward(taken) {
		if i != 5 {
			users.Go(func() {
				if release, err := use(t.Context()); err == nil {
					order = append(order, i)
					release()
					release()
				}
			})
		}
	}
	users.Wait()
	if len(order) != 19 || !slices.IsSorted(order) || len(all.last.Values()) > 0 {
		t.Errorf("the order was %v, and %d containers are remembered", order, len(all.last.Values()))
	}
}
