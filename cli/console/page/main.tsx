import { render } from "preact";
import { watchAim } from "./aim.ts";
import { App } from "./app.tsx";
import { keepFocus } from "./focus.ts";
import { keepScroll } from "./scroll.ts";
import { keepToken } from "./token.ts";

keepToken();
keepFocus();
keepScroll();
watchAim();
render(<App />, document.body);
