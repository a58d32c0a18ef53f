// The topics share one process, since starting a process costs more than most of them do.
import "./concurrency.ts";
import "./busy.ts";
import "./recovery.ts";
import "./queue-limit.ts";
import "./rate.ts";
import "./ordered.ts";
import "./operating.ts";
import "./combinations.ts";
import "./unique.ts";
import "./debounce.ts";
import "./refusals.ts";
import "./lost-turns.ts";
