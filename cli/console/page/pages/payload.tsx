import { byteSize } from "../../../output/words.ts";
import type { ShownPayload } from "../../payloads.ts";
import { useActions } from "../actions.tsx";
import { ActionButton } from "../buttons.tsx";
import { withLineBreaks } from "../format.ts";
import { TextPanel } from "../parts.tsx";
import { usePlace } from "../place.ts";
import { readPayload } from "../server.ts";

/** Which payload of which task. */
interface Origin {
  id: string;
  part: "input" | "result";
}

interface Props {
  title: string;
  payload?: ShownPayload;
  /** The size of a payload that is too large to have been read. */
  size?: number;
  /** Only a payload with an origin can be downloaded. */
  origin?: Origin;
}

/** How long the browser has to begin saving a file, before its memory is given back. */
const SAVING_MS = 60_000;

export function PayloadPanel({ title, payload, size, origin }: Props) {
  const download = origin && <DownloadButton {...origin} />;
  if (payload) {
    const { json, outline } = payload;
    return (
      <TextPanel title={title} text={withLineBreaks(outline ?? json)} copied={json}>
        {outline !== undefined && download}
      </TextPanel>
    );
  }
  if (size === undefined) return null;
  return (
    <section class="panel text" aria-label={title}>
      <div class="actions">
        <h2>{title}</h2>
        {download}
      </div>
      <pre class="muted">{byteSize(size)}, which is too large to show.</pre>
    </section>
  );
}

/** A plain link would not carry the console's token, so the file is fetched first. */
function DownloadButton({ id, part }: Origin) {
  const { namespace } = usePlace();
  const { start } = useActions();
  const action = JSON.stringify([namespace, "download", id, part]);

  async function send(): Promise<string> {
    const file = await readPayload({ namespace, id, part });
    const link = document.createElement("a");
    link.href = URL.createObjectURL(file);
    link.download = `${id}-${part}.${file.type === "application/json" ? "json" : "bin"}`;
    link.click();
    setTimeout(() => URL.revokeObjectURL(link.href), SAVING_MS);
    return `The ${part} is downloaded (${byteSize(file.size)}).`;
  }
  const press = () => void start(action, async () => ({ label: "Download", send }));
  return <ActionButton id={action} label="Download" onPress={press} isQuiet />;
}
