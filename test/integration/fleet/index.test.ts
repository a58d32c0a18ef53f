// The topics share one process, since starting a process costs more than most of them do.
import "./labels.ts";
import "./requirements.ts";
import "./resources.ts";
import "./earmarks.ts";
import "./retries.ts";
import "./quarantine.ts";
import "./blameless.ts";
import "./demand.ts";
import "./rests.ts";
import "./trouble.ts";
import "./refusals.ts";
import "./rounding.ts";
import "./sampling.ts";
import "./affinity.ts";
import "./moves.ts";
