// The topics share one process, since starting a process costs more than most of them do.
import "./forking.ts";
import "./joining.ts";
import "./failures.ts";
import "./cancelling.ts";
import "./retrying.ts";
import "./groups.ts";
import "./one-thing.ts";
import "./handle.ts";
import "./inheritance.ts";
import "./removal.ts";
import "./approvals.ts";
import "./steps.ts";
import "./cleanup.ts";
