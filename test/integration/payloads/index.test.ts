// These share one process, since loading the product takes longer than most of them do.
import "./large.ts";
import "./bytes.ts";
import "./exact.ts";
import "./lifetime.ts";
import "./outages.ts";
import "./old-programs.ts";
import "./erasing.ts";
import "./erasing-late.ts";
import "./keeping.ts";
