use super::status::{Status, guarded};
use super::{c_string, hand_out, null, release, sized, slice};
use crate::inference::DeviceChoice;
use crate::models::Precision;
use crate::{Error, Result, embed};
use std::cell::RefCell;
use std::ffi::{CStr, CString, OsStr, c_char, c_void};
use std::os::unix::ffi::OsStrExt;

/// Weights for one device and precision. Any number of threads may use it at once.
pub struct CModel {
    pub(super) model: embed::Model,
    labels: Vec<CString>,
    description: CString,
    hash: CString,
}

/// Zero is the default of every field but `size`.
#[repr(C)]
pub struct CModelOptions {
    /// sizeof(c2net_model_options)
    pub size: usize,
    /// "auto", "cpu", "cuda" or "cuda:N". Only "auto" falls back to the CPU.
    pub device: *const c_char,
    /// "auto", "f32", "bf16", "f16" or "int8".
    pub precision: *const c_char,
}

#[repr(C)]
pub struct CModelInfo {
    /// sizeof(c2net_model_info), set by the caller.
    pub size: usize,
    pub classes: usize,
    /// The side of the square to which boxes are scaled.
    pub input_size: usize,
    pub embedding_length: usize,
    /// A box's attention is [attention_side][attention_side][attention_maps]. A linear head has no maps.
    pub attention_side: usize,
    pub attention_maps: usize,
    /// NaN for a model that was trained without held-out images.
    pub novelty_threshold: f32,
    /// 1 or 0.
    pub on_cuda: u32,
    /// The device and precision, and why "auto" passed over a GPU if it did. It lasts as long as the model.
    pub description: *const c_char,
    /// The SHA-256 of the model's file in hexadecimal. It lasts as long as the model.
    pub hash: *const c_char,
    /// The share of a box's sides that is added on every side.
    pub margin: f64,
}

unsafe fn options(given: *const CModelOptions) -> Result<embed::ModelOptions> {
    if given.is_null() {
        return Ok(embed::ModelOptions::default());
    }
    // SAFETY: the header's contract.
    let [device, precision] = unsafe {
        let CModelOptions { device, precision, .. } = sized("options", given)?;
        [device, precision]
            .map(|text| if text.is_null() { "auto".into() } else { CStr::from_ptr(text).to_string_lossy() })
    };
    let unknown =
        |name: &str, value: &str, expected: &str| Error::Setting(format!("options.{name} is \"{value}\"; {expected}"));
    let known = Precision::ALL.into_iter().find(|known| known.to_string() == precision);
    Ok(embed::ModelOptions {
        device: device.parse::<DeviceChoice>().map_err(|expected| unknown("device", &device, expected))?,
        precision: known.ok_or_else(|| unknown("precision", &precision, "expected auto, f32, bf16, f16 or int8"))?,
    })
}

impl From<embed::Model> for CModel {
    fn from(model: embed::Model) -> Self {
        Self {
            labels: model.labels().iter().map(|label| c_string(label)).collect(),
            description: c_string(model.description()),
            hash: c_string(model.hash()),
            model,
        }
    }
}

/// Loads a model file, which is not needed afterwards. `options` may be null. On failure `*model` is null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn c2net_model_open(
    path: *const c_char,
    options: *const CModelOptions,
    model: *mut *mut CModel,
) -> Status {
    // SAFETY: the header's contract.
    guarded(|| unsafe {
        hand_out("model", model, || {
            let path = OsStr::from_bytes(
                CStr::from_ptr(Some(path).filter(|path| !path.is_null()).ok_or_else(|| null("path"))?).to_bytes(),
            );
            embed::Model::open(path, self::options(options)?).map(CModel::from)
        })
    })
}

/// The same from the bytes of such a file.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn c2net_model_from_bytes(
    bytes: *const c_void,
    length: usize,
    options: *const CModelOptions,
    model: *mut *mut CModel,
) -> Status {
    // SAFETY: the header's contract.
    guarded(|| unsafe {
        hand_out("model", model, || {
            embed::Model::from_bytes(slice("bytes", bytes.cast(), length)?, self::options(options)?).map(CModel::from)
        })
    })
}

/// Null is ignored. The model's sessions keep its weights for as long as they need them.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn c2net_model_release(model: *mut CModel) {
    // SAFETY: the header's contract.
    unsafe { release(model) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn c2net_model_describe(model: *const CModel, info: *mut CModelInfo) -> Status {
    // SAFETY: the header's contract. No more is written than the caller's size.
    guarded(|| unsafe {
        let CModel { model, description, hash, .. } = model.as_ref().ok_or_else(|| null("model"))?;
        let architecture = model.architecture();
        let [attention_side, attention_maps] = model.attention_shape();
        let whole = CModelInfo {
            size: sized("info", info)?.size,
            classes: architecture.classes.len(),
            input_size: architecture.size,
            embedding_length: model.embedding_length(),
            attention_side,
            attention_maps,
            novelty_threshold: architecture.calibration.map_or(f32::NAN, |calibration| calibration.novelty_threshold),
            on_cuda: model.is_on_cuda().into(),
            description: description.as_ptr(),
            hash: hash.as_ptr(),
            margin: architecture.margin,
        };
        info.cast::<u8>().copy_from_nonoverlapping((&raw const whole).cast(), whole.size.min(size_of::<CModelInfo>()));
        Ok(())
    })
}

/// The kernels that the card has passed over so far, a line for each with the reason. The answers are right without them.
/// Making a session may add more. The text is never null, is usually empty, and lasts until this thread asks again.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn c2net_model_notices(model: *const CModel) -> *const c_char {
    thread_local!(static NOTICES: RefCell<CString> = RefCell::default());
    // SAFETY: the header's contract.
    let notices = unsafe { model.as_ref() }.map_or(Vec::new(), |model| model.model.notices());
    let keep = |kept: &RefCell<CString>| {
        kept.replace(c_string(&notices.join("\n")));
        kept.borrow().as_ptr()
    };
    NOTICES.try_with(keep).unwrap_or(c"".as_ptr())
}

/// A class's name in UTF-8, which lasts as long as the model. Null if there is no such class.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn c2net_model_label(model: *const CModel, class_index: i32) -> *const c_char {
    // SAFETY: the header's contract.
    let label = unsafe { model.as_ref() }.and_then(|model| model.labels.get(usize::try_from(class_index).ok()?));
    label.map_or(std::ptr::null(), |label| label.as_ptr())
}
