//! What the analysis assumes about well-known names. The runtime verifies each assumption that lets
//! two steps run in parallel or in separate processes.

/// Words separated by spaces. A word that ends in `*` stands for every name that starts with it.
pub(crate) struct Names(&'static str);

impl Names {
    pub fn has(&self, name: &str) -> bool {
        self.iter().any(|it| it.strip_suffix('*').map_or(it == name, |it| name.starts_with(it)))
    }

    pub fn iter(&self) -> impl Iterator<Item = &'static str> {
        self.0.split(' ')
    }
}

/// Python's and IPython's own names, apart from the exceptions and warnings.
pub(crate) const BUILTINS: Names = Names(
    "abs aiter all anext any ascii bin bool breakpoint bytearray bytes callable chr classmethod \
     compile complex copyright credits delattr dict dir display divmod enumerate eval exec exit \
     filter float format frozenset get_ipython getattr globals hasattr hash help hex id input int \
     isinstance issubclass iter len license list locals map max memoryview min next object oct open \
     ord pow print property quit range repr reversed round set setattr slice sorted staticmethod \
     str sum super tuple type vars zip BaseException BaseExceptionGroup Ellipsis Exception \
     ExceptionGroup GeneratorExit KeyboardInterrupt NotImplemented StopAsyncIteration StopIteration \
     SystemExit Warning",
);

pub(crate) const EXCEPTIONS: Names = Names(
    "Arithmetic Assertion Attribute BlockingIO BrokenPipe Buffer ChildProcess Connection \
     ConnectionAborted ConnectionRefused ConnectionReset EOF Environment FileExists FileNotFound \
     FloatingPoint IO Import Indentation Index Interrupted IsADirectory Key Lookup Memory \
     ModuleNotFound Name NotADirectory NotImplemented OS Overflow Permission ProcessLookup \
     PythonFinalization Recursion Reference Runtime Syntax System Tab Timeout Type UnboundLocal \
     Unicode UnicodeDecode UnicodeEncode UnicodeTranslate Value ZeroDivision Bytes Deprecation \
     Encoding Future PendingDeprecation Resource User",
);

pub fn is_builtin(name: &str) -> bool {
    let exception = name.strip_suffix("Error").or(name.strip_suffix("Warning"));
    BUILTINS.has(name)
        || exception.is_some_and(|it| EXCEPTIONS.has(it))
        || name.len() > 4 && name.starts_with("__") && name.ends_with("__")
}

/// Whether IPython keeps the cells' sources or results under `name`.
pub(crate) fn is_history(name: &str) -> bool {
    let number = name.strip_prefix("_i").or(name.strip_prefix('_'));
    Names("_ __ ___ In Out _i _ii _iii _ih _oh _dh _exit_code").has(name)
        || number.is_some_and(|it| it.parse::<u32>().is_ok())
}

/// The built-in functions whose results refer to none of their arguments.
pub(crate) const SCALARS: Names = Names(
    "all any bool chr display float format hasattr hash id int isinstance len ord print range repr \
     str",
);

/// The functions and methods that have called their function arguments when they return.
pub(crate) const EAGER: Names = Names(
    "agg aggregate apply applymap assign dict frozenset join list max min pipe reduce set sort \
     sort_values sorted sum tuple",
);

/// The methods that leave their object as it is, unless they are given `inplace=`.
pub(crate) const READ_ONLY: Names = Names(
    "abs agg aggregate all any apply applymap argmax argmin argsort assign astype bar between \
     boxplot clip clone contains copy corr count cov cpu cumsum decision_function decode describe \
     detach diff difference dot drop drop_duplicates dropna duplicated encode endswith equals eval \
     exists fillna filter find flatten format get get_* groupby head hist idxmax idxmin index info \
     intersection inverse_transform is* item items iterrows itertuples join keys kurt lower map \
     max mean median melt merge min mode most_common nlargest nonzero notna notnull nsmallest numpy \
     nunique pivot pivot_table plot predict* prod quantile query rank ravel read_text reindex \
     rename replace reset_index reshape rolling round sample scatter score select_dtypes set_index \
     shift size skew sort_index sort_values split squeeze stack startswith state_dict std strip \
     sum summary tail to_* toarray tolist transform transpose union unique unstack upper \
     value_counts values var where",
);

/// The functions and methods whose result may be, or be a view of, an existing object.
pub(crate) const VIEWS: Names = Names(
    "asarray detach from_numpy get getattr max min next numpy pop ravel reshape setdefault squeeze \
     to to_numpy transpose vars view",
);

/// The functions that change their first argument.
pub(crate) const CHANGE_FIRST: Names = Names(
    "copyto delattr fill_diagonal heapify heappop heappush insort* next place put setattr shuffle",
);

/// The methods that change a collection.
pub(crate) const MUTATORS: Names =
    Names("add append clear extend insert pop remove setdefault update");

/// The functions whose result changes whenever it is used.
pub(crate) const ITERATORS: Names = Names("enumerate filter iter map reversed zip");

/// The functions whose result cannot be stored.
pub(crate) const UNSTORABLE: Names = Names(
    "Client Condition DictReader DictWriter Event ExcelWriter File Lock Manager Pool Popen \
     ProcessPoolExecutor Queue RLock Semaphore SummaryWriter Thread ThreadPoolExecutor ZipFile client \
     connect create_engine create_task cursor ensure_future finditer getOrCreate iterdir iterrows \
     itertuples memmap memoryview open reader rglob scandir socket submit walk writer",
);

/// The functions that make a path which only their own process, or machine, has.
pub(crate) const TEMPORARY: Names = Names("NamedTemporaryFile TemporaryDirectory mkdtemp mkstemp");

/// The context managers that let every exception pass.
pub(crate) const TRANSPARENT: Names = Names(
    "TemporaryDirectory autocast catch_warnings errstate inference_mode no_grad open \
     option_context start_run",
);

/// The functions that evaluate names within a string.
pub(crate) const EVALUATORS: Names = Names("eval evaluate execute query sql sqldf");

pub(crate) const SEEDERS: Names =
    Names("manual_seed* seed seed_everything set_random_seed set_seed set_state setstate");

/// The packages whose seed functions set only the generators that the runtime carries.
pub(crate) const CARRIED_GENERATORS: Names =
    Names("accelerate lightning numpy pytorch_lightning random torch transformers");

/// The functions that use a global generator, unless they are given `random_state=`.
pub(crate) const DRAWS: Names = Names(
    "choice* cross_val* fit* make_* permutation rand* resample rvs sample shuffle train_test_split",
);

/// The functions that change a library's settings.
pub(crate) const SETTERS: Names = Names(
    "add_type basicConfig chdir config configure disable* enable* field_size_limit filterwarnings \
     init_notebook_mode init_printing ioff ion load_dotenv output_notebook pandas putenv rc \
     rcdefaults register* reset_* resetwarnings set set_* setcontext setdefaulttimeout seterr \
     setfirstweekday setlocale setrecursionlimit simplefilter switch_backend tzset umask use use_*",
);

/// The functions that start something which lasts for the rest of the process.
pub(crate) const STARTERS: Names =
    Names("atexit.register mlflow.start_run ray.init signal.signal sys.settrace wandb.init");

/// The settings that the runtime carries, by the dotted path of what changes them.
pub(crate) const CARRIED: Names = Names(
    "decimal.* dotenv.* logging.* matplotlib.pyplot.rc* matplotlib.pyplot.set_cmap \
     matplotlib.pyplot.style.* matplotlib.rc* matplotlib.style.* numpy.set_printoptions \
     numpy.seterr os.chdir os.environ* pandas.options.* pandas.reset_option pandas.set_option \
     pylab.rc* seaborn.* sklearn.set_config sys.argv* sys.path* sys.setrecursionlimit \
     torch.backends.cudnn.* torch.set_default_dtype torch.set_grad_enabled torch.set_num_threads \
     torch.set_printoptions torch.use_deterministic_algorithms warnings.*",
);

/// What uses the network or starts a process, by its dotted path.
pub(crate) const OUTSIDE: Names = Names(
    "aiohttp.* azure.* boto3.* ftplib.* google.cloud.* http.* httpx.* kfp.* minio.* mlflow.* \
     openai.* os.popen os.spawn* os.system psycopg* pymongo.* pymysql.* redis.* requests.* smtplib.* \
     socket.* sqlalchemy.* subprocess.* urllib.request.* urllib3.* wandb.* wget.*",
);

pub(crate) const DOWNLOADERS: Names =
    Names("download* fetch_* from_pretrained get_file hf_hub_download load_dataset");

pub(crate) const FILE_READERS: Names = Names(
    "ParquetDataset ParquetFile VideoCapture dataset exists from_csv fromfile genfromtxt getmtime \
     getsize glob iglob imread is_dir is_file isdir isfile iterdir listdir load load_* loadmat \
     loadtxt open_dataset read_* rglob scan_* scandir stat walk",
);

pub(crate) const FILE_WRITERS: Names = Names(
    "ExcelWriter File FileHandler SummaryWriter ZipFile connect dump export_* extractall imsave \
     imwrite makedirs memmap mkdir rmdir save* sink_* to_csv to_excel to_feather to_hdf to_json \
     to_netcdf to_parquet to_pickle tofile touch unlink write_*",
);

/// The methods of a path that take no other path.
pub(crate) const PATH_METHODS: Names = Names(
    "exists glob is_dir is_file iterdir mkdir open read_bytes read_text rglob rmdir stat touch \
     unlink write_bytes write_text",
);

/// The functions that take an object and then its path.
pub(crate) const PATH_SECOND: Names = Names("dump save_file save_image torch.save write_table");

/// The functions that change each path that they are given.
pub(crate) const FILE_MOVERS: Names =
    Names("os.link os.remove* os.rename* os.replace os.symlink shutil.*");

/// The functions that look up classes and functions by their names in `__main__`.
pub(crate) const PICKLERS: Names = Names(
    "joblib.dump joblib.load pandas.read_pickle pickle.dump* pickle.load* torch.load torch.save",
);

/// The packages that use only files which are already open.
pub(crate) const STREAM_USERS: Names = Names("cloudpickle dill json marshal pickle tomllib yaml");

/// The packages that open files from compiled code, which Python's audit events do not report.
pub(crate) const NATIVE_FILES: Names = Names(
    "catboost cv2 duckdb faiss fiona geopandas h5py keras lightgbm netCDF4 onnxruntime polars \
     pyarrow pyspark rasterio safetensors soundfile tables tensorflow tokenizers xarray xgboost",
);
