# Put this beside releases/, where the links "current" and "known-good" each name a release.
name: revert-release
description: Serve the known-good release again, and drop what the bad one cached.
pre_approved: [read, write]
steps:
  - name: Show what is live
    class: read
    run: readlink current

  - name: Point current at the known-good release
    class: write
    dry_run: test -d known-good; echo "$(readlink current) -> $(readlink known-good)"
    run: ln -sfn "$(readlink known-good)" current
    check: test current -ef known-good

  - name: Drop the cache
    class: destructive
    dry_run: du -sh cache || true
    run: rm -rf cache
