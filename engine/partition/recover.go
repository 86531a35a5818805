package partition

import (
	"context"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"topicfs/engine/segment"
	"topicfs/internal/data/datadir"
	"topicfs/internal/sys/fault"
)

// recover finds the true end of the log. Past the recovery point, a crash can have lost any block and
// any file, so the log ends at the first thing that is missing there.
func (p *Partition) recover(ctx context.Context, known segment.Recovery) error {
	segments := p.segments.All()
	for i, seg := range segments {
		isLast := i == len(segments)-1
		nextBase := int64(math.MaxInt64)
		if !isLast {
			nextBase = segments[i+1].Base
		}
		if !isLast && (!known.HasState || nextBase <= known.Synced) {
			seg.EndBefore(nextBase)
			continue
		}
		torn, err := seg.Recover(ctx, known, nextBase)
		if err != nil {
			return err
		}
		if seg.WasScanned() {
			// Appends after the last sync may have given out later timestamps than the state file knows.
			// A timestamp that a writer chose can be far in the future, so the file's time is the limit.
			latest := min(seg.Known().MaxTime, seg.ModTime().Add(time.Second).UnixMilli())
			p.lastStamp.Store(max(p.lastStamp.Load(), latest))
		}
		if torn != nil || !isLast && seg.Limit().Offset != nextBase {
			return p.cutAfter(i, torn)
		}
	}
	return nil
}

// cutAfter makes segment i the last, and cuts off its torn tail, unless torn is nil. The later segments are
// set aside first, so that after a crash in between, recovery meets the same tail and goes on.
func (p *Partition) cutAfter(i int, torn *segment.DamageError) error {
	segments := p.segments.All()
	last, later := segments[i], segments[i+1:]
	p.segments.Restore(segments[:i+1])
	if p.dir.ReadOnly {
		p.reportLeftOut(last, torn)
		return nil
	}
	for _, seg := range slices.Backward(later) {
		if err := seg.SetAside(); err != nil {
			return err
		}
	}
	if len(later) > 0 {
		if err := p.dir.FS.SyncDir(p.dir.Path); err != nil {
			return err
		}
		p.dir.Report(fmt.Errorf("unsynced records from offset %d on were lost in a crash; %d later segments are kept as *%s in %s", last.Limit().Offset, len(later), datadir.TornSuffix, p.dir.Path))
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
	offset, _ := torn.Offsets()
	if err := last.CutOff(torn); err != nil {
		// If only the sync has failed, the next load finds no torn tail, so this is the last chance to tell of it.
		return fmt.Errorf("cannot finish cutting a torn tail off %s at offset %d (%s): %w", last.LogPath(), offset, fate, err)
	}
	p.dir.Report(fmt.Errorf("cut a torn tail off %s at offset %d, because %w; %s", last.LogPath(), offset, torn.Cause(), fate))
	return nil
}

// syncSetAside syncs the directory if an earlier recovery has renamed segments to .torn files, since it may
// have died before its own sync. A power cut would then put those segments back among newer records.
func (p *Partition) syncSetAside(files []segmentFile) error {
	isSetAside := func(file segmentFile) bool { return strings.HasSuffix(file.suffix, segment.SetAsideSuffix) }
	if !slices.ContainsFunc(files, isSetAside) {
		return nil
	}
	return p.dir.FS.SyncDir(p.dir.Path)
}

// reportLeftOut tells of the end of a log that a crash has torn, which a read-only partition hides
// because it cannot cut it off.
func (p *Partition) reportLeftOut(last *segment.Segment, torn *segment.DamageError) {
	if torn == nil {
		p.dir.Report(fault.Of(ErrRecordsLost, "unsynced records from offset %d on were lost in a crash, so the segments after %s are left out", last.Limit().Offset, last.LogPath()))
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
	p.dir.Report(fault.Of(kind, "%s has a torn tail from byte %d, offset %d, which is left out: %w", last.LogPath(), torn.Position(), offset, torn.Cause()))
}
