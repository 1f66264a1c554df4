// Uses the live page as a person would, and prints what it saw. Arguments: the browser, and the page's address.
import { chromium } from "playwright-core";

const [executablePath, url] = process.argv.slice(2);
const browser = await chromium.launch({ executablePath, args: ["--disable-gpu", "--disable-quic"] });
const page = await browser.newPage({ viewport: { width: 1400, height: 800 } });
const errors = [];
page.on("pageerror", (error) => errors.push(error.message));
page.on("console", (message) => message.type() === "error" && errors.push(message.text()));
page.setDefaultTimeout(60_000);
const port = (label) => page.locator(`[data-port="${label}"]`);
const pauses = page.locator(".fabric .pause-mark");

await page.goto(url);
await port("leaf1:eth1").waitFor();
const pausesWhenIdle = await pauses.count();
const description = await page.locator('[data-node="leaf1"] title').textContent();

await page.selectOption("#tests", "incast");
await page.click("#start");
await pauses.first().waitFor();
await port("leaf1:eth1").click();
await page.locator("#details", { hasText: "Established" }).waitFor();
const details = await page.locator("#details").textContent();
const verdict = await page.locator("#outcome .verdict").textContent();

await port("leaf1:eth1").dragTo(port("leaf2:eth2"));
await page.locator(".fabric .miswired").first().waitFor({ state: "attached" });
const miswired = await page.locator(".fabric .miswired").count();

await port("server8:eth1").click();
await page.locator('[data-action="unplug server8:eth1"]').click();
await page.locator('.empty[data-port="server8:eth1"]').waitFor();

console.log(JSON.stringify({ pausesWhenIdle, description, details, verdict, miswired, errors }));
await browser.close();
