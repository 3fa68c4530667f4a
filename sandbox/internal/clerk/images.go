package clerk

import (
	"fmt"

	"golang.org/x/sys/unix"

	"box/sandbox/internal/boxes"
	"box/sandbox/internal/pid1"
)

func (c *clerk) unpack() error {
	if err := pid1.KeeperError(); err != nil {
		return err
	}
	unix.Umask(0)
	if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""); err != nil {
		return fmt.Errorf("make a private mount namespace: %w", err)
	}
	return c.Unpacking.Do(c.Stream)
}

// pruneImages removes nothing while a box's record cannot be read, since that box may need any image.
func (c *clerk) pruneImages() {
	if c.Unpacking.Cache.Dir == "" {
		return
	}
	var needed []string
	for _, name := range boxes.Names(c.Store) {
		b, err := boxes.Load(c.Store, name)
		if err != nil {
			c.note("no image was pruned, because %v", err)
			return
		}
		if b.Image != nil {
			needed = append(needed, b.Image.Layers[0])
		}
	}
	forgotten, freed := c.Unpacking.Cache.Prune(c.MaxAge, needed)
	c.Images, c.Bytes = forgotten, c.Bytes+freed
}
