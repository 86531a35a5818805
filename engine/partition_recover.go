package engine

import (
	"context"
	"fmt"
	"io/fs"
	"math"
	"slices"
	"strings"
	"time"

	"topicfs/internal/data/datadir"
	"topicfs/internal/sys/fault"
)

// recover finds the true end of the log. Past the recovery point a crash can
// have lost any block and any file, so the log ends at the first thing missing.
func (p *Partition) recover(ctx context.Context, r recovery) error {
	segments := p.segments.all()
	for i, seg := range segments {
		last, ceiling := i == len(segments)-1, int64(math.MaxInt64)
		if !last {
			ceiling = segments[i+1].base
		}
		if !last && (!r.hasState || ceiling <= r.synced) {
			seg.EndBefore(ceiling)
			continue
		}
		torn, err := seg.recover(ctx, r, ceiling)
		if err != nil {
			return err
		}
		if seg.WasScanned() {
			// Appends after the last sync may have used later times than the state knows. A
			// writer's own timestamp can be far ahead, so the file's time is the limit.
			latest := min(seg.Known().MaxTime, seg.modTime().Add(time.Second).UnixMilli())
			p.lastStamp.Store(max(p.lastStamp.Load(), latest))
		}
		if torn != nil || !last && seg.limit().Offset != ceiling {
			if err := p.cutAfter(i, torn); err != nil {
				return err
			}
			break
		}
	}
	return nil
}

// cutAfter makes segment i the last, and cuts off its torn tail. The later segments go
// first, so that after a crash in between, recovery meets the same tail and goes on.
func (p *Partition) cutAfter(i int, torn *DamageError) error {
	segments := p.segments.all()
	last, later := segments[i], segments[i+1:]
	p.segments.restore(segments[:i+1])
	if p.readOnly {
		p.reportUncut(last, torn)
		return nil
	}
	for _, seg := range slices.Backward(later) {
		if err := seg.setAside(); err != nil {
			return err
		}
	}
	if len(later) > 0 {
		if err := p.fs.SyncDir(p.dir); err != nil {
			return err
		}
		p.report(fmt.Errorf("unsynced records from offset %d on were lost in a crash; %d later segments are kept as *%s in %s", last.limit().Offset, len(later), datadir.TornSuffix, p.dir))
	}
	if torn == nil {
		return nil
	}
	if torn.IsPadding() {
		return last.CutOff(torn)
	}
	kept, err := last.KeepTail(torn)
	fate := "its bytes are kept in " + kept
	if err != nil {
		fate = fmt.Sprintf("its bytes could not be kept (%v)", err)
	}
	if err := last.CutOff(torn); err != nil {
		return err
	}
	offset, _ := torn.Offsets()
	p.report(fmt.Errorf("cut a torn tail off %s at offset %d, because %w; %s", last.logPath(), offset, torn.Cause(), fate))
	return nil
}

// syncSetAside syncs the directory if it has segments that were set aside, as an earlier Open may have
// died before its own sync. A power cut would then put them back, behind records that are newer.
func (p *Partition) syncSetAside(entries []fs.DirEntry) error {
	isSetAside := func(e fs.DirEntry) bool { return strings.HasSuffix(e.Name(), setAsideSuffix) }
	if !slices.ContainsFunc(entries, isSetAside) {
		return nil
	}
	return p.fs.SyncDir(p.dir)
}

// reportLoss tells of records that loading has left out of the log.
func (p *Partition) reportLoss(format string, args ...any) {
	p.report(fault.Of(ErrRecordsLost, format, args...))
}

// reportUncut tells what a read-only partition leaves out, where a writable one would cut it off.
func (p *Partition) reportUncut(last *segment, torn *DamageError) {
	if torn == nil {
		p.reportLoss("unsynced records from offset %d on were lost in a crash, so the segments after %s are left out", last.limit().Offset, last.logPath())
		return
	}
	if torn.IsPadding() {
		return
	}
	kind := ErrRecordsLost
	if last.MayBeGrowing(torn) {
		kind = ErrMayBeGrowing
	}
	offset, _ := torn.Offsets()
	p.report(fault.Of(kind, "%s has a torn tail from byte %d, offset %d, which is left out: %w", last.logPath(), torn.Position(), offset, torn.Cause()))
}
